/* Command lists, and the commands that only order others. */
#include "list.h"

#include <stdlib.h>

#include "counter.h"
#include "strict.h"

static ze_result_t create_list(Context *context, Device *device, uint32_t ordinal, Stream *stream,
                               List **out) {
    ze_command_queue_group_properties_t group = {0};
    TRY(device_queue_group(device, ordinal, &group));
    List *list = malloc(sizeof *list);
    Recording *recording = list ? recording_create(device) : NULL;
    if (!recording) {
        free(list);
        return OUT_OF_MEMORY();
    }
    *list = (List){context, device, ordinal, group, recording, stream, false};
    retain(&context->references);
    *out = list;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListCreate(Context *context, Device *device,
                                const ze_command_list_desc_t *desc, List **out) {
    CLEAR_RESULT(out);
    REQUIRE_POINTER(desc);
    TRY(context_open_device(context, device));
    REQUIRE_IF_STRICT(!(desc->flags & ZE_COMMAND_LIST_FLAG_IN_ORDER), INVALID_ENUMERATION,
                      IN_ORDER_REFUSAL);
    return create_list(context, device, desc->commandQueueGroupOrdinal, NULL, out);
}

ze_result_t zeCommandListCreateImmediate(Context *context, Device *device,
                                         const ze_command_queue_desc_t *desc, List **out) {
    CLEAR_RESULT(out);
    REQUIRE_POINTER(desc);
    Stream *stream;
    TRY(stream_create(context, device, desc, &stream));
    ze_result_t result = create_list(context, device, desc->ordinal, stream, out);
    if (result != ZE_RESULT_SUCCESS)
        stream_destroy(stream);
    return result;
}

ze_result_t zeCommandListDestroy(List *list) {
    REQUIRE_HANDLE(list);
    if (strict_mode)
        TRY(strict_check_list_is_idle(list, "destroyed"));
    if (list->stream)
        stream_destroy(list->stream);
    recording_release(list->recording);
    context_release(list->context);
    free(list);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListClose(List *list) {
    REQUIRE_HANDLE(list);
    list->is_closed = !list->stream;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListReset(List *list) {
    REQUIRE_HANDLE(list);
    if (strict_mode)
        TRY(strict_check_list_is_idle(list, "reset"));
    Recording *fresh = recording_create(list->device);
    if (!fresh)
        return OUT_OF_MEMORY();
    recording_release(list->recording);
    list->recording = fresh;
    list->is_closed = false;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListHostSynchronize(List *list, uint64_t timeout) {
    REQUIRE_HANDLE(list);
    REQUIRE(list->stream, INVALID_ARGUMENT, "only an immediate list can be waited for");
    return stream_wait(list->stream, timeout);
}

ze_result_t list_check_event(const List *list, const Event *event) {
    REQUIRE_HANDLE(event);
    REQUIRE(event->context->driver == list->context->driver, INVALID_SYNCHRONIZATION_OBJECT,
            "the event and the list belong to different drivers");
    REQUIRE_IF_STRICT(event->context == list->context, INVALID_SYNCHRONIZATION_OBJECT,
                      "the event and the list belong to different contexts");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t add_event(List *list, CommandKind kind, Event *event, bool is_alone) {
    TRY(list_check_event(list, event));
    if (event->is_counter_based) { /* a signal has been given its site by now */
        REQUIRE(kind == COMMAND_WAIT, INVALID_ARGUMENT, COUNTER_REFUSAL);
        Event *target = counter_retain_for(list, event);
        ze_result_t result = command_add_event(&list->recording->commands, kind, target, false);
        event_release(target);
        return result;
    }
    if (kind == COMMAND_START || kind == COMMAND_SIGNAL)
        TRY(event_prepare(event, list->device));
    return command_add_event(&list->recording->commands, kind, event, is_alone);
}

static ze_result_t record_framed(List *list, Dependencies dependencies, Recorder record,
                                 const void *operation) {
    REQUIRE(dependencies.waits || dependencies.wait_count == 0, INVALID_SIZE,
            "the list of events to wait for is null");
    for (uint32_t i = 0; i < dependencies.wait_count; i++)
        TRY(add_event(list, COMMAND_WAIT, dependencies.waits[i], false));
    if (dependencies.signal && dependencies.signal->is_timed)
        TRY(add_event(list, COMMAND_START, dependencies.signal, false));
    if (record)
        TRY(record(list, operation));
    if (dependencies.signal)
        TRY(add_event(list, COMMAND_SIGNAL, dependencies.signal, dependencies.is_alone));
    return ZE_RESULT_SUCCESS;
}

static inline ze_result_t append(List *list, Dependencies dependencies, Recorder record,
                                 const void *operation) {
    Buffer *commands = &list->recording->commands;
    size_t size_before = commands->size;
    ze_result_t result = record_framed(list, dependencies, record, operation);
    if (result != ZE_RESULT_SUCCESS)
        commands_truncate(commands, size_before);
    else if (list->stream)
        result = stream_submit(list->stream, commands);
    return result;
}

/* The handle moves to the new site last, so the same append can wait for the site before. */
static ze_result_t append_counted(List *list, Dependencies dependencies, Recorder record,
                                  const void *operation) {
    Event *handle = dependencies.signal;
    size_t size_before = list->recording->commands.size;
    TRY(list_check_event(list, handle));
    TRY(counter_add_site(list, handle, &dependencies.signal));
    ze_result_t result = append(list, dependencies, record, operation);
    if (result == ZE_RESULT_SUCCESS)
        counter_move(handle, dependencies.signal);
    else
        commands_truncate(&list->recording->commands, size_before);
    event_release(dependencies.signal);
    return result;
}

ze_result_t list_append(List *list, Dependencies dependencies, Recorder record,
                        const void *operation) {
    REQUIRE_HANDLE(list);
    REQUIRE(!list->is_closed, INVALID_ARGUMENT, "the list is closed; reset it first");
    if (dependencies.signal && dependencies.signal->is_counter_based)
        return append_counted(list, dependencies, record, operation);
    return append(list, dependencies, record, operation);
}

ze_result_t list_note_access(List *list, Region region, const Allocation *allocation,
                             bool is_write) {
    Command *command = command_add(&list->recording->commands, COMMAND_ACCESS, 0);
    if (!command)
        return OUT_OF_MEMORY();
    command->access =
        (Access){region, allocation->id, is_write, allocation->type != ZE_MEMORY_TYPE_DEVICE,
                 allocation->context != list->context};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t record_barrier(List *list, const void *unused) {
    (void)unused;
    bool is_added = command_add(&list->recording->commands, COMMAND_BARRIER, 0) != NULL;
    return is_added ? ZE_RESULT_SUCCESS : OUT_OF_MEMORY();
}

ze_result_t zeCommandListAppendBarrier(List *list, Event *signal, uint32_t wait_count,
                                       Event **waits) {
    /* Streams run in order. With events to wait for, a barrier promises nothing beyond them. */
    Recorder record = strict_mode && wait_count == 0 ? record_barrier : NULL;
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record, NULL);
}

/* All memory is coherent between commands, so the ranges add nothing to a barrier. */
ze_result_t zeCommandListAppendMemoryRangesBarrier(List *list, uint32_t range_count,
                                                   const size_t *sizes, const void **ranges,
                                                   Event *signal, uint32_t wait_count,
                                                   Event **waits) {
    REQUIRE(range_count == 0 || (sizes && ranges), INVALID_NULL_POINTER,
            "the ranges or their sizes are null");
    return zeCommandListAppendBarrier(list, signal, wait_count, waits);
}

ze_result_t zeCommandListAppendSignalEvent(List *list, Event *event) {
    REQUIRE_HANDLE(event);
    return list_append(list, (Dependencies){.signal = event, .is_alone = true}, NULL, NULL);
}

ze_result_t zeCommandListAppendWaitOnEvents(List *list, uint32_t count, Event **events) {
    REQUIRE_POINTER(events);
    return list_append(list, (Dependencies){.wait_count = count, .waits = events}, NULL, NULL);
}

static ze_result_t record_reset(List *list, const void *event) {
    return add_event(list, COMMAND_RESET, (Event *)event, false);
}

ze_result_t zeCommandListAppendEventReset(List *list, Event *event) {
    return list_append(list, (Dependencies){0}, record_reset, event);
}

ze_result_t list_add_run(const List *list, const Context *context, const Stream *stream,
                         uint32_t ordinal, Buffer *commands) {
    REQUIRE_HANDLE(list);
    REQUIRE(!list->stream, INVALID_COMMAND_LIST_TYPE, "an immediate list cannot go to a queue");
    REQUIRE(list->is_closed, INVALID_ARGUMENT, "a list must be closed before it is executed");
    REQUIRE(list->context == context && list->device == stream->device, INVALID_ARGUMENT,
            "the list and the queue belong to different contexts or devices");
    REQUIRE(list->ordinal == ordinal, INVALID_COMMAND_LIST_TYPE,
            "the list is for queue group %u, but the queue is in group %u", list->ordinal, ordinal);
    if (strict_mode)
        TRY(strict_check_memory_is_live(list));
    Command *command = command_add(commands, COMMAND_RUN, 0);
    if (!command)
        return OUT_OF_MEMORY();
    command->run.recording = list->recording;
    retain(&list->recording->references);
    if (!list->recording->has_sites)
        recording_note_run(list->recording);
    return ZE_RESULT_SUCCESS;
}

typedef struct {
    uint32_t count;
    List **lists;
} Runs;

static ze_result_t record_runs(List *list, const void *operation) {
    const Runs *runs = operation;
    REQUIRE(list->stream, INVALID_COMMAND_LIST_TYPE, "only an immediate list can run other lists");
    for (uint32_t i = 0; i < runs->count; i++)
        TRY(list_add_run(runs->lists[i], list->context, list->stream, list->ordinal,
                         &list->recording->commands));
    return counter_bind_runs(&list->recording->commands);
}

ze_result_t zeCommandListImmediateAppendCommandListsExp(List *list, uint32_t count, List **lists,
                                                        Event *signal, uint32_t wait_count,
                                                        Event **waits) {
    REQUIRE_POINTER(lists);
    return list_append(list, (Dependencies){signal, wait_count, waits, true}, record_runs,
                       &(Runs){count, lists});
}
