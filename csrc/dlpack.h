/* The DLPack 1 ABI, as far as dnnl_lz uses it. */
#ifndef DNNL_LZ_DLPACK_H
#define DNNL_LZ_DLPACK_H

#include <stdint.h>

#define DL_READ_ONLY 1u
#define DL_IS_COPIED 2u

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; null means C-contiguous */
    uint64_t byte_offset;
} dl_tensor;

/* What a capsule named "dltensor" points to. */
typedef struct dl_legacy {
    dl_tensor tensor;
    void *owner;
    void (*release)(struct dl_legacy *);
} dl_legacy;

/* What a capsule named "dltensor_versioned" points to. */
typedef struct dl_versioned {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

#endif
