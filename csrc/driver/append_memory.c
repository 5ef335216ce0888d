/* Recording copies, fills and timestamp writes. */
#include <string.h>

#include "backend.h"
#include "list.h"
#include "strict.h"

typedef struct {
    Fill fill;
    const char *pattern;
} FillRequest;

/* Checks a region against its allocation, points it at the bytes and says where they are. */
static ze_result_t resolve(List *list, Region *region, bool is_write, Place *place) {
    const Offload *offload = list->device->backend->offload;
    Allocation allocation;
    bool is_ours = context_find(list->context, region->start, &allocation);
    size_t offset = (uintptr_t)region->start - (uintptr_t)allocation.base;
    REQUIRE(!is_ours || region_span(region) <= allocation.size - offset, INVALID_SIZE,
            "%zu bytes at offset %zu run past the end of an allocation of %zu", region_span(region),
            offset, allocation.size);
    if (strict_mode)
        TRY(list_note_access(list, *region, &allocation, is_write));
    if (is_ours)
        region->start = allocation.backing + offset;
    if (!offload)
        *place = PLACE_PAGEABLE;
    else if (!is_ours)
        *place = offload->locate(list->device, region->start);
    else
        *place = allocation.type == ZE_MEMORY_TYPE_HOST ? PLACE_PINNED : PLACE_DEVICE;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t add_copy(List *list, CommandKind kind, Copy copy, Place dst, Place src) {
    Command *command = command_add(&list->recording->commands, kind, 0);
    if (!command)
        return OUT_OF_MEMORY();
    command->copy = copy;
    command->on_host = dst != PLACE_DEVICE && src != PLACE_DEVICE;
    command->blocks = command->on_host || dst == PLACE_PAGEABLE || src == PLACE_PAGEABLE;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t record_copy(List *list, const void *operation) {
    Copy copy = *(const Copy *)operation;
    Place dst, src;
    if (!copy.dst.width || !copy.dst.height)
        return ZE_RESULT_SUCCESS;
    REQUIRE_IF_STRICT(!regions_overlap(&copy.dst, &copy.src), OVERLAPPING_REGIONS,
                      "the source and the destination of a copy overlap");
    TRY(resolve(list, &copy.dst, true, &dst));
    TRY(resolve(list, &copy.src, false, &src));
    return add_copy(list, COMMAND_COPY, copy, dst, src);
}

ze_result_t zeCommandListAppendMemoryCopy(List *list, void *dst, const void *src, size_t size,
                                          Event *signal, uint32_t wait_count, Event **waits) {
    REQUIRE_POINTER(dst);
    REQUIRE_POINTER(src);
    Copy copy = {linear_region(dst, size), linear_region(src, size)};
    if (strict_mode && list)
        TRY(strict_check_copy_returns(list, &copy, wait_count, waits));
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_copy, &copy);
}

/* A depth of 0 means a flat region, whose slice pitch is ignored. */
static ze_result_t to_region(const void *base, const ze_copy_region_t *box, size_t pitch,
                             size_t slice_pitch, Region *out) {
    REQUIRE_POINTER(base);
    REQUIRE_POINTER(box);
    slice_pitch = box->depth ? slice_pitch : 0;
    REQUIRE(box->height <= 1 || pitch >= box->width, INVALID_SIZE,
            "a pitch of %zu is less than a row of %u bytes", pitch, box->width);
    REQUIRE(box->depth <= 1 || !box->height ||
                slice_pitch >= (box->height - 1) * pitch + box->width,
            INVALID_SIZE, "a slice pitch of %zu is less than a slice", slice_pitch);
    *out = (Region){
        .start = (char *)((uintptr_t)base + box->originZ * slice_pitch + box->originY * pitch +
                          box->originX),
        .width = box->width,
        .height = box->height,
        .depth = MAX(box->depth, 1),
        .pitch = MAX(pitch, box->width),
        .slice_pitch = slice_pitch,
    };
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListAppendMemoryCopyRegion(List *list, void *dst,
                                                const ze_copy_region_t *dst_region,
                                                uint32_t dst_pitch, uint32_t dst_slice_pitch,
                                                const void *src, const ze_copy_region_t *src_region,
                                                uint32_t src_pitch, uint32_t src_slice_pitch,
                                                Event *signal, uint32_t wait_count, Event **waits) {
    Copy copy;
    TRY(to_region(dst, dst_region, dst_pitch, dst_slice_pitch, &copy.dst));
    TRY(to_region(src, src_region, src_pitch, src_slice_pitch, &copy.src));
    REQUIRE(copy.dst.width == copy.src.width && copy.dst.height == copy.src.height &&
                copy.dst.depth == copy.src.depth,
            INVALID_ARGUMENT, "the source and destination regions differ in size");
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_copy, &copy);
}

static ze_result_t check_fill(const List *list, const Fill *fill) {
    size_t limit = list->group.maxMemoryFillPatternSize;
    Allocation allocation;
    REQUIRE(is_power_of_two(fill->pattern_size) && fill->pattern_size <= limit, INVALID_SIZE,
            "a fill pattern of %zu bytes is not a power of two up to %zu", fill->pattern_size,
            limit);
    REQUIRE(fill->size % fill->pattern_size == 0, INVALID_SIZE,
            "a fill of %zu bytes is not a whole number of %zu-byte patterns", fill->size,
            fill->pattern_size);
    REQUIRE_IF_STRICT((uintptr_t)fill->start % fill->pattern_size == 0, UNSUPPORTED_ALIGNMENT,
                      "a fill must start at a multiple of its pattern's size");
    REQUIRE_IF_STRICT(!fill->size || context_find(list->context, fill->start, &allocation),
                      INVALID_ARGUMENT, "ordinary host memory cannot be filled");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t record_fill(List *list, const void *operation) {
    const FillRequest *request = operation;
    Region region = linear_region(request->fill.start, request->fill.size);
    size_t period = request->fill.pattern_size;
    Place place;
    TRY(check_fill(list, &request->fill));
    if (!region.width)
        return ZE_RESULT_SUCCESS;
    TRY(resolve(list, &region, true, &place));
    while (period > 1 && memcmp(request->pattern, request->pattern + period / 2, period / 2) == 0)
        period /= 2; /* devices fill fastest with short patterns */
    Command *command = command_add(&list->recording->commands, COMMAND_FILL, period);
    if (!command)
        return OUT_OF_MEMORY();
    command->fill = (Fill){region.start, region.width, period};
    command->on_host = command->blocks = place != PLACE_DEVICE;
    memcpy(command->payload, request->pattern, period);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListAppendMemoryFill(List *list, void *pointer, const void *pattern,
                                          size_t pattern_size, size_t size, Event *signal,
                                          uint32_t wait_count, Event **waits) {
    REQUIRE_POINTER(pointer);
    REQUIRE_POINTER(pattern);
    FillRequest request = {{pointer, size, pattern_size}, pattern};
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_fill,
                       &request);
}

static ze_result_t record_timestamp(List *list, const void *dst) {
    Copy copy = {.dst = linear_region(dst, sizeof(uint64_t))};
    Place place;
    TRY(resolve(list, &copy.dst, true, &place));
    return add_copy(list, COMMAND_TIMESTAMP, copy, place, PLACE_PAGEABLE);
}

ze_result_t zeCommandListAppendWriteGlobalTimestamp(List *list, uint64_t *dst, Event *signal,
                                                    uint32_t wait_count, Event **waits) {
    REQUIRE_POINTER(dst);
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_timestamp,
                       dst);
}
