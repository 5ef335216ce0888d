/* Recording copies, fills, timestamp writes and hints about memory. */
#include <string.h>

#include "backend.h"
#include "counter.h"
#include "list.h"
#include "strict.h"

typedef struct {
    Fill fill;
    const char *pattern;
} FillRequest;

typedef struct {
    Copy copy;
    Context *src_context; /* NULL for the list's own */
} CopyRequest;

typedef struct {
    uint32_t count;
    Event **events;
    char *dst;
    const size_t *offsets;
} QueryRequest;

/* Checks a region against its allocation, points it at the bytes and says where they are. */
static ze_result_t resolve(List *list, Context *owner, Region *region, bool is_write,
                           Place *place) {
    const Offload *offload = list->device->backend->offload;
    Allocation allocation;
    bool is_ours = context_find(owner, region->start, &allocation);
    if (is_ours)
        TRY(allocation_check_range(&allocation, region->start, region_span(region)));
    if (strict_mode)
        TRY(list_note_access(list, *region, &allocation, is_write));
    if (is_ours)
        region->start = allocation.backing + (region->start - allocation.base);
    if (!offload)
        *place = PLACE_PAGEABLE;
    else if (!is_ours)
        *place = offload->locate(list->device, region->start);
    else
        *place = allocation.type == ZE_MEMORY_TYPE_HOST ? PLACE_PINNED : PLACE_DEVICE;
    return ZE_RESULT_SUCCESS;
}

ze_result_t list_add_operand(List *list, const void *address, size_t size, bool is_write,
                             Operand *out) {
    Region region = linear_region(address, size);
    Place place;
    TRY(resolve(list, list->context, &region, is_write, &place));
    *out = (Operand){region.start, place != PLACE_DEVICE};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t add_copy(List *list, Copy copy, Place dst, Place src) {
    Command *command = command_add(&list->recording->commands, COMMAND_COPY, 0);
    if (!command)
        return OUT_OF_MEMORY();
    command->copy = copy;
    command->on_host = dst != PLACE_DEVICE && src != PLACE_DEVICE;
    command->blocks = command->on_host || dst == PLACE_PAGEABLE || src == PLACE_PAGEABLE;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t record_copy(List *list, const void *operation) {
    const CopyRequest *request = operation;
    Copy copy = request->copy;
    Place dst, src;
    if (!copy.dst.width || !copy.dst.height)
        return ZE_RESULT_SUCCESS;
    REQUIRE_IF_STRICT(!regions_overlap(&copy.dst, &copy.src), OVERLAPPING_REGIONS,
                      "the source and the destination of a copy overlap");
    TRY(resolve(list, list->context, &copy.dst, true, &dst));
    TRY(resolve(list, request->src_context ? request->src_context : list->context, &copy.src, false,
                &src));
    return add_copy(list, copy, dst, src);
}

ze_result_t zeCommandListAppendMemoryCopy(List *list, void *dst, const void *src, size_t size,
                                          Event *signal, uint32_t wait_count, Event **waits) {
    REQUIRE_POINTER(dst);
    REQUIRE_POINTER(src);
    CopyRequest request = {{linear_region(dst, size), linear_region(src, size)}, NULL};
    if (strict_mode && list)
        TRY(strict_check_copy_returns(list, &request.copy, wait_count, waits));
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_copy,
                       &request);
}

ze_result_t zeCommandListAppendMemoryCopyFromContext(List *list, void *dst, Context *src_context,
                                                     const void *src, size_t size, Event *signal,
                                                     uint32_t wait_count, Event **waits) {
    REQUIRE_HANDLE(list);
    REQUIRE_HANDLE(src_context);
    REQUIRE_POINTER(dst);
    REQUIRE_POINTER(src);
    REQUIRE(src_context->driver == list->context->driver, INVALID_ARGUMENT,
            "the two contexts belong to different drivers");
    CopyRequest request = {{linear_region(dst, size), linear_region(src, size)}, src_context};
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_copy,
                       &request);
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
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_copy,
                       &(CopyRequest){copy, NULL});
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
    TRY(resolve(list, list->context, &region, true, &place));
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

/* A write of the device's time, or of the times of `event` if that is given. */
static ze_result_t add_times(List *list, const void *dst, Event *event) {
    Operand operand;
    TRY(list_add_operand(list, dst, event ? sizeof(ze_kernel_timestamp_result_t) : sizeof(uint64_t),
                         true, &operand));
    Command *command =
        command_add(&list->recording->commands, event ? COMMAND_QUERY : COMMAND_TIMESTAMP, 0);
    if (!command)
        return OUT_OF_MEMORY();
    command->blocks = true;
    command->times.dst = operand;
    command->times.event = event ? counter_retain_for(list, event) : NULL;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t record_timestamp(List *list, const void *dst) {
    return add_times(list, dst, NULL);
}

ze_result_t zeCommandListAppendWriteGlobalTimestamp(List *list, uint64_t *dst, Event *signal,
                                                    uint32_t wait_count, Event **waits) {
    REQUIRE_POINTER(dst);
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_timestamp,
                       dst);
}

static ze_result_t record_query(List *list, const void *operation) {
    const QueryRequest *request = operation;
    Allocation allocation;
    bool is_ours = context_find(list->context, request->dst, &allocation);
    for (uint32_t i = 0; i < request->count; i++) {
        size_t offset =
            request->offsets ? request->offsets[i] : i * sizeof(ze_kernel_timestamp_result_t);
        TRY(list_check_event(list, request->events[i]));
        TRY(event_check_timed(request->events[i]));
        /* An address beyond the allocation would pass for ordinary host memory. */
        REQUIRE(!is_ours || offset < allocation.size - (size_t)(request->dst - allocation.base),
                INVALID_SIZE,
                "the times of event %u would lie past the end of an allocation of %zu", i,
                allocation.size);
        TRY(add_times(list, request->dst + offset, request->events[i]));
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListAppendQueryKernelTimestamps(List *list, uint32_t count, Event **events,
                                                     void *dst, const size_t *offsets,
                                                     Event *signal, uint32_t wait_count,
                                                     Event **waits) {
    REQUIRE_POINTER(events);
    REQUIRE_POINTER(dst);
    QueryRequest request = {count, events, dst, offsets};
    return list_append(list, (Dependencies){signal, wait_count, waits, count > 1}, record_query,
                       &request);
}

/* Level Zero lets a driver ignore this hint and the next. */
ze_result_t zeCommandListAppendMemoryPrefetch(List *list, const void *pointer, size_t size) {
    (void)size;
    REQUIRE_POINTER(pointer);
    /* Nothing is lost if a closed list drops it, and programs for Intel's driver rely on that. */
    if (list && list->is_closed && !strict_mode)
        return ZE_RESULT_SUCCESS;
    return list_append(list, (Dependencies){0}, NULL, NULL);
}

ze_result_t zeCommandListAppendMemAdvise(List *list, Device *device, const void *pointer,
                                         size_t size, ze_memory_advice_t advice) {
    REQUIRE_HANDLE(device);
    REQUIRE(advice <= ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION, INVALID_ENUMERATION,
            "unknown memory advice %u", advice);
    return zeCommandListAppendMemoryPrefetch(list, pointer, size);
}
