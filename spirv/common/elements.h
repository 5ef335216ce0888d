/* The element types that indexing needs besides those of types.h, which only some kernels take. */
#pragma once

#include "exact.h"

/* They come after those of small_types.h. */
enum IndexingType { S64 = 10, BOOL };

typedef VECTOR(ulong) ulvec;
#define to_ulvec(x) VECTOR(convert_ulong)(x)
#define to_uvec(x) VECTOR(convert_uint)(x)
#define as_lvec(x) VECTOR(as_long)(x)
#define as_ulvec(x) VECTOR(as_ulong)(x)

INLINE bool is_float(int type) {
    return type <= BF16;
}

INLINE int bytes_of(int type) {
    return type == S64 ? 8 : size_of(type);
}

INLINE global uchar *place_of(const global void *data, idx offset, int bytes) {
    return (global uchar *)data + (size_t)(uidx)offset * (uint)bytes;
}

/* The values of elements of any integer type but S64. A BOOL is true unless its byte is 0. */
INLINE ivec narrow_integers(int type, uvec bits) {
    return type == BOOL ? (bits >> 24 != 0) & 1 : decode_integers(type, bits);
}

/* One element of S32 or S64. */
INLINE long read_integer(int type, const global void *data, idx offset) {
    const global uchar *address = place_of(data, offset, bytes_of(type));
    return type == S64 ? *(const global long *)address : *(const global int *)address;
}

INLINE void write_integer(int type, global void *data, idx offset, long value) {
    global uchar *address = place_of(data, offset, bytes_of(type));
    if (type == S64)
        *(global long *)address = value;
    else
        *(global int *)address = value;
}
