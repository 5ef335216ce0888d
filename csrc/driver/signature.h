/* What a module's source says about its kernels. Native binaries carry these records verbatim. */
#ifndef DNNL_LZ_DRIVER_SIGNATURE_H
#define DNNL_LZ_DRIVER_SIGNATURE_H

#include "support.h"

#define MAX_KERNEL_NAME 1008
#define MAX_ARGUMENTS 256
#define MAX_ARGUMENT_BYTES 4096

#define TENSOR_MAP_BYTES 128
#define TENSOR_MAP_ALIGNMENT 64

typedef enum { ARGUMENT_VALUE, ARGUMENT_POINTER, ARGUMENT_LOCAL, ARGUMENT_TENSOR_MAP } ArgumentKind;

/* Every argument has a slot in a packed block. A local argument's slot holds its size. */
typedef struct {
    uint16_t offset;
    uint16_t size;
    uint8_t kind;
    uint8_t is_written; /* the kernel stores through this pointer */
} Argument;

typedef struct {
    char name[MAX_KERNEL_NAME];
    uint32_t group_size_hint[3];     /* zeros if there is none */
    uint32_t vector_type_hint;       /* 1 more than SPIR-V's code for it, or 0 */
    uint32_t required_group_size[3]; /* zeros if any size will do */
    uint32_t required_sub_group_size;
    uint32_t cluster_size[3]; /* in groups; zeros if there are no clusters */
    uint32_t has_tensor_maps;
    uint32_t is_group_function; /* see GroupFunction */
    uint32_t block_size;
    uint32_t block_alignment;
    uint32_t local_count;
    uint32_t argument_count;
    Argument arguments[MAX_ARGUMENTS];
} Signature;

/* Appends an empty Signature to `signatures`. */
ze_result_t signature_begin(Buffer *signatures, const char *name, size_t length, Signature **out);
ze_result_t signature_add(Signature *signature, ArgumentKind kind, uint64_t size,
                          uint64_t alignment, bool is_written);
/* The kernel's attributes as OpenCL C spells them, with spaces between. */
void signature_print_attributes(const Signature *signature, Buffer *text);

/* A kernel whose work-groups are one work-item, as a function that runs one of them. Its local
 * arguments are addresses. */
#define GROUP_FUNCTION_NAME "__dnnl_lz_run_group"
typedef struct {
    uint64_t id[4], count[4]; /* vectors of three */
} Group;
typedef void (*GroupFunction)(const char *arguments, const Group *group);

/* What a SPIR-V module needs of a device, and the widths of its specialization constants. */
typedef struct {
    bool wants_group_function; /* set by the caller */
    uint32_t version;          /* as by ZE_MAKE_VERSION */
    bool uses_fp64;
    Buffer constants; /* of SpecConstant */
    /* If it calls through pointers: the same module, in which compilers keep the exported
     * functions. Or else the module with a GroupFunction, if that is wanted and can be had. */
    Buffer callable;
} SpirvNeeds;

void spirv_needs_free(SpirvNeeds *needs);

typedef struct {
    uint32_t id;
    uint32_t size;
} SpecConstant;

ze_result_t spirv_read(const void *code, size_t size, Buffer *signatures, SpirvNeeds *needs);

/* Reads the kernels of PTX text, and writes the text to compile: with constants filled in, local
 * arguments in dynamic shared memory and, if `chained`, ready for programmatic dependent launch. */
ze_result_t ptx_prepare(const void *code, size_t size, const ze_module_constants_t *constants,
                        bool chained, Buffer *signatures, Buffer *out);

/* Blanks, in place, the code that constants make unreachable. */
ze_result_t ptx_prune(char *text);

#endif
