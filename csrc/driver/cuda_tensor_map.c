/* The CUDA back end: from a dnnl_lz_tensor_map_t to the opaque map that Hopper's copies read. */
#include <string.h>

#include "../portable_driver.h"
#include "cuda_backend.h"

#define MAP_ALIGNMENT 16
#define MAX_BOX_EXTENT 256
#define MAX_PIXELS 1024
#define MAX_STEP 8
/* The spatial axes share these for each corner. */
#define CORNER_BITS 16
#define MAX_STRIDE (UINT64_C(1) << 40)

_Static_assert(sizeof(dnnl_lz_tensor_map_t) == TENSOR_MAP_BYTES, "it is encoded in place");

static const struct {
    int type;
    uint32_t size;
} ELEMENTS[] = {
    [DNNL_LZ_MAP_8_BITS] = {CU_TENSOR_MAP_DATA_TYPE_UINT8, 1},
    [DNNL_LZ_MAP_16_BITS] = {CU_TENSOR_MAP_DATA_TYPE_UINT16, 2},
    [DNNL_LZ_MAP_32_BITS] = {CU_TENSOR_MAP_DATA_TYPE_UINT32, 4},
    [DNNL_LZ_MAP_TF32] = {CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 4},
};

#define REQUIRE_OF_MAP(condition, ...)                                                             \
    REQUIRE(condition, INVALID_ARGUMENT, "the tensor map in argument %u " __VA_ARGS__)

static ze_result_t check_pixels(uint32_t index, const dnnl_lz_tensor_map_t *map) {
    REQUIRE_OF_MAP(map->rank >= 3 && map->pixels <= MAX_PIXELS,
                   "has rank %u and %u pixels; im2col needs rank 3 or more, and up to %d", index,
                   map->rank, map->pixels, MAX_PIXELS);
    int reach = 1 << (CORNER_BITS / (map->rank - 2) - 1);
    for (uint32_t axis = 0; axis < map->rank - 2; axis++) {
        int lower = map->lower[axis], upper = map->upper[axis];
        REQUIRE_OF_MAP(
            MIN(lower, upper) >= -reach && MAX(lower, upper) < reach &&
                lower < (int64_t)map->extents[axis + 1] + upper,
            "has the corners %d and %d; they must enclose a place, and lie from %d to %d", index,
            lower, upper, -reach, reach - 1);
        REQUIRE_OF_MAP(map->steps[axis] && map->steps[axis] <= MAX_STEP,
                       "has a step of %d; it needs 1 to %d", index, map->steps[axis], MAX_STEP);
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t check_map(const Signature *signature, uint32_t index,
                             const dnnl_lz_tensor_map_t *map) {
    REQUIRE_OF_MAP(map->rank <= DNNL_LZ_MAX_MAP_RANK, "has rank %u; the limit is %d", index,
                   map->rank, DNNL_LZ_MAX_MAP_RANK);
    REQUIRE_OF_MAP(map->argument < signature->argument_count &&
                       signature->arguments[map->argument].size == sizeof(void *) &&
                       signature->arguments[map->argument].kind != ARGUMENT_LOCAL,
                   "names argument %u, which is no pointer", index, map->argument);
    REQUIRE_OF_MAP(map->type < COUNT_OF(ELEMENTS), "has the unknown type %u", index, map->type);
    REQUIRE_OF_MAP(!map->swizzle || map->swizzle == 32 || map->swizzle == 64 || map->swizzle == 128,
                   "has a swizzle of %u; it needs 0, 32, 64 or 128", index, map->swizzle);
    for (uint32_t axis = 0; axis < map->rank; axis++) {
        bool has_box = map->box[axis] && map->box[axis] <= MAX_BOX_EXTENT;
        REQUIRE_OF_MAP(map->extents[axis] && (has_box || (axis && map->pixels)),
                       "has extent %u and a box of %u on axis %u; a box has 1 to %d", index,
                       map->extents[axis], map->box[axis], axis, MAX_BOX_EXTENT);
        uint64_t stride = axis ? map->strides[axis - 1] : 0;
        REQUIRE_OF_MAP(stride % MAP_ALIGNMENT == 0 && stride < MAX_STRIDE,
                       "has a stride of %zu on axis %u; it needs a multiple of %d below 2^40",
                       index, (size_t)stride, axis, MAP_ALIGNMENT);
    }
    if (map->pixels)
        TRY(check_pixels(index, map));
    uint32_t row = map->box[0] * ELEMENTS[map->type].size;
    REQUIRE_OF_MAP(row % MAP_ALIGNMENT == 0 && (!map->swizzle || row <= map->swizzle),
                   "has box rows of %u bytes; they need a multiple of %d within the swizzle", index,
                   row, MAP_ALIGNMENT);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t encode_map(Device *device, const Signature *signature, uint32_t index,
                              char *block) {
    char *slot = block + signature->arguments[index].offset;
    dnnl_lz_tensor_map_t map;
    memcpy(&map, slot, sizeof map);
    if (!map.rank)
        return ZE_RESULT_SUCCESS;
    TRY(check_map(signature, index, &map));
    void *start;
    memcpy(&start, block + signature->arguments[map.argument].offset, sizeof start);
    REQUIRE_OF_MAP(start && (uintptr_t)start % MAP_ALIGNMENT == 0,
                   "starts at %p; it needs a multiple of %d", index, start, MAP_ALIGNMENT);

    uint64_t extents[DNNL_LZ_MAX_MAP_RANK];
    uint32_t steps[DNNL_LZ_MAX_MAP_RANK];
    for (uint32_t axis = 0; axis < map.rank; axis++) {
        extents[axis] = map.extents[axis];
        steps[axis] = map.pixels && axis && axis + 1 < map.rank ? map.steps[axis - 1] : 1;
    }
    int swizzle = map.swizzle == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                  : map.swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                  : map.swizzle == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                      : CU_TENSOR_MAP_SWIZZLE_NONE;
    _Alignas(TENSOR_MAP_ALIGNMENT) char encoded[TENSOR_MAP_BYTES];
    int type = ELEMENTS[map.type].type, promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
    if (map.pixels) {
        const int lower[] = {map.lower[0], map.lower[1], map.lower[2]};
        const int upper[] = {map.upper[0], map.upper[1], map.upper[2]};
        TRY(CUDA(device, cuTensorMapEncodeIm2col, encoded, type, map.rank, start, extents,
                 map.strides, lower, upper, map.box[0], map.pixels, steps,
                 CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    } else {
        TRY(CUDA(device, cuTensorMapEncodeTiled, encoded, type, map.rank, start, extents,
                 map.strides, map.box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    }
    memcpy(slot, encoded, sizeof encoded);
    return ZE_RESULT_SUCCESS;
}

ze_result_t cuda_encode_maps(const Function *function, char *block) {
    Device *device = function->module->device;
    const Signature *signature = function->signature;
    REQUIRE(cu.cuTensorMapEncodeTiled, UNSUPPORTED_FEATURE, "tensor maps need CUDA 12");
    IN_CONTEXT_OF(device);
    for (uint32_t i = 0; i < signature->argument_count; i++)
        if (signature->arguments[i].kind == ARGUMENT_TENSOR_MAP)
            TRY(encode_map(device, signature, i, block));
    return ZE_RESULT_SUCCESS;
}
