/* Command queues and their fences. */
#include <stdlib.h>

#include "backend.h"
#include "counter.h"
#include "list.h"

typedef struct _ze_command_queue_handle_t {
    Context *context;
    uint32_t ordinal;
    Stream *stream;
} Queue;

typedef struct _ze_fence_handle_t {
    uint64_t stream; /* the id of its queue's */
    Event *event;
    atomic_bool is_expected; /* submitted or signalled since the last reset */
} Fence;

ze_result_t zeCommandQueueCreate(Context *context, Device *device,
                                 const ze_command_queue_desc_t *desc, Queue **out) {
    CLEAR_RESULT(out);
    REQUIRE_POINTER(desc);
    Stream *stream;
    TRY(stream_create(context, device, desc, &stream));
    Queue *queue = malloc(sizeof *queue);
    if (!queue) {
        stream_destroy(stream);
        return OUT_OF_MEMORY();
    }
    *queue = (Queue){context, desc->ordinal, stream};
    retain(&context->references);
    *out = queue;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandQueueDestroy(Queue *queue) {
    REQUIRE_HANDLE(queue);
    stream_destroy(queue->stream);
    context_release(queue->context);
    free(queue);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t add_submission(const Queue *queue, uint32_t count, List **lists,
                                  const Fence *fence, Buffer *commands) {
    for (uint32_t i = 0; i < count; i++)
        TRY(list_add_run(lists[i], queue->context, queue->stream, queue->ordinal, commands));
    if (!fence)
        return ZE_RESULT_SUCCESS;
    REQUIRE(fence->stream == queue->stream->id, INVALID_SYNCHRONIZATION_OBJECT,
            "the fence belongs to another queue");
    TRY(event_prepare(fence->event, queue->stream->device));
    return command_add_event(commands, COMMAND_SIGNAL, fence->event, true);
}

ze_result_t zeCommandQueueExecuteCommandLists(Queue *queue, uint32_t count, List **lists,
                                              Fence *fence) {
    REQUIRE_HANDLE(queue);
    REQUIRE_POINTER(lists);
    REQUIRE(count > 0, INVALID_SIZE, "there is no list to execute");
    TRY(device_status(queue->stream->device));
    Buffer commands = {0};
    ze_result_t result = add_submission(queue, count, lists, fence, &commands);
    if (result == ZE_RESULT_SUCCESS)
        result = counter_bind_runs(&commands);
    if (result == ZE_RESULT_SUCCESS)
        result = stream_submit(queue->stream, &commands);
    if (result == ZE_RESULT_SUCCESS && fence)
        fence->is_expected = true;
    commands_truncate(&commands, 0);
    buffer_free(&commands);
    return result;
}

ze_result_t zeCommandQueueSynchronize(Queue *queue, uint64_t timeout) {
    REQUIRE_HANDLE(queue);
    return stream_wait(queue->stream, timeout);
}

ze_result_t zeFenceCreate(Queue *queue, const ze_fence_desc_t *desc, Fence **out) {
    CLEAR_RESULT(out);
    REQUIRE_HANDLE(queue);
    REQUIRE_POINTER(desc);
    Event *event;
    TRY(event_create(queue->context, &event));
    Fence *fence = malloc(sizeof *fence);
    if (!fence) {
        event_release(event);
        return OUT_OF_MEMORY();
    }
    *fence = (Fence){queue->stream->id, event, (desc->flags & ZE_FENCE_FLAG_SIGNALED) != 0};
    if (fence->is_expected) {
        event->history.is_signalled = true;
        event_signal(event, NULL);
    }
    *out = fence;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeFenceDestroy(Fence *fence) {
    REQUIRE_HANDLE(fence);
    event_release(fence->event);
    free(fence);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeFenceHostSynchronize(Fence *fence, uint64_t timeout) {
    REQUIRE_HANDLE(fence);
    return event_wait(fence->event, fence->is_expected ? timeout : 0);
}

ze_result_t zeFenceQueryStatus(Fence *fence) {
    return zeFenceHostSynchronize(fence, 0);
}

ze_result_t zeFenceReset(Fence *fence) {
    REQUIRE_HANDLE(fence);
    fence->is_expected = false;
    return zeEventHostReset(fence->event);
}
