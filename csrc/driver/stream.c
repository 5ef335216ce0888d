/* Streams: submission, the thread that does what would block, and waiting. */
#include <stdlib.h>

#include "backend.h"
#include "cores.h"
#include "strict.h"

#pragma GCC visibility push(default)
#include "portable_driver.h"
#pragma GCC visibility pop

/* A submitter that is this far ahead waits for the thread, which bounds the driver's memory. */
#define MAX_BACKLOG ((size_t)8 << 20)
/* Bounded, so that no stream starves, and a kernel that spins on another's result still gets it. */
#define GIVE_WAY_NS 10000000

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static Stream *registry;
static atomic_uint streams_of_rank[RANK_HIGH + 1];
static _Thread_local unsigned thread_limit;
static _Thread_local bool is_holding;

unsigned dnnlLzGetUsableCores(void) {
    return usable_cores();
}

void dnnlLzLimitThreads(unsigned count) {
    thread_limit = count;
}

/* Whether a stream of higher priority has work that no event holds back. */
static bool is_outranked(const Stream *stream) {
    if (pthread_mutex_trylock(&registry_lock) != 0) /* exit holds it while it waits for us */
        return true;
    bool is_found = false;
    for (const Stream *other = registry; other && !is_found; other = other->next)
        is_found = other->device == stream->device && other->rank > stream->rank &&
                   other->issued < other->submitted &&
                   !(other->is_stalled && other->stalled_at == bell_read(&event_bell));
    pthread_mutex_unlock(&registry_lock);
    return is_found;
}

void stream_give_way(const Stream *stream) {
    bool has_betters = (stream->rank < RANK_HIGH && streams_of_rank[RANK_HIGH]) ||
                       (stream->rank < RANK_NORMAL && streams_of_rank[RANK_NORMAL]);
    if (!has_betters || stream->device->backend->offload)
        return;
    uint64_t start = now_ns();
    while (is_outranked(stream) && pause_until(start, start + GIVE_WAY_NS))
        continue;
}

/* Nobody is there to take an error, so a failure loses the device. */
static void issue_backlog(Stream *stream, Buffer *commands) {
    stream_give_way(stream);
    ze_result_t result = device_status(stream->device);
    FOR_EACH_COMMAND (command, commands) {
        if (result == ZE_RESULT_SUCCESS)
            result = issue_command(stream, command, true);
    }
    if (result != ZE_RESULT_SUCCESS && result != ZE_RESULT_NOT_READY)
        device_lose(stream->device);
    if (!stream->device->backend->offload &&
        stream->device->backend->stream_finish(stream) != ZE_RESULT_SUCCESS)
        device_lose(stream->device);
    commands_truncate(commands, 0);
    if (result == ZE_RESULT_NOT_READY) { /* closed during a wait: the rest must not run either */
        pthread_mutex_lock(&stream->lock);
        commands_truncate(&stream->backlog, 0);
        pthread_mutex_unlock(&stream->lock);
    }
}

static bool may_wait(const Buffer *commands) {
    FOR_EACH_COMMAND (command, commands) {
        if (command->kind == COMMAND_WAIT || command->kind == COMMAND_RUN)
            return true;
    }
    return false;
}

/* Issues the backlog, and says whether there was any that suited. Needs `issuing`. */
static bool take_turn(Stream *stream, bool can_wait) {
    pthread_mutex_lock(&stream->lock);
    Buffer commands = stream->backlog;
    uint64_t submitted = stream->submitted;
    bool takes = commands.size && (can_wait || !may_wait(&commands));
    if (takes) {
        stream->backlog = stream->taken;
        stream->taken = commands;
    }
    pthread_mutex_unlock(&stream->lock);
    if (takes) {
        issue_backlog(stream, &stream->taken);
        stream->issued = submitted;
        bell_ring(&stream->progress);
    }
    return takes;
}

static void *run_stream(void *argument) {
    Stream *stream = argument;
    for (;;) {
        unsigned seen = bell_read(&stream->work);
        bool is_closing = stream->is_closing;
        pthread_mutex_lock(&stream->issuing);
        bool had_work = take_turn(stream, true);
        pthread_mutex_unlock(&stream->issuing);
        if (!had_work && is_closing)
            return NULL;
        if (!had_work)
            bell_wait(&stream->work, seen, NO_DEADLINE);
    }
}

void dnnlLzHoldWork(void) {
    is_holding = true;
}

void dnnlLzRunHeldWork(void) {
    Bell *work = bell_take_back();
    is_holding = false;
    if (!work)
        return;
    Stream *stream = (Stream *)((char *)work - offsetof(Stream, work));
    bool is_done = false;
    if (has_room_on_stack(KERNEL_STACK_BYTES) && pthread_mutex_trylock(&stream->issuing) == 0) {
        is_done = take_turn(stream, false);
        pthread_mutex_unlock(&stream->issuing);
    }
    if (!is_done)
        bell_ring(work);
}

/* Waits until the thread has done `submitted` submissions, or cannot go on by itself. */
static void catch_up(Stream *stream, uint64_t submitted) {
    bell_ring(&stream->work); /* at exit, a thread that held work back may be gone */
    for (;;) {
        unsigned seen = bell_read(&stream->progress);
        if (stream->issued >= submitted || stream->is_stalled)
            return;
        bell_wait(&stream->progress, seen, NO_DEADLINE);
    }
}

static uint64_t submitted_so_far(Stream *stream) {
    pthread_mutex_lock(&stream->lock);
    uint64_t submitted = stream->submitted;
    pthread_mutex_unlock(&stream->lock);
    return submitted;
}

/* At exit: a runtime must not be torn down under a running kernel. */
static void settle_streams(void) {
    if (is_forked)
        return;
    pthread_mutex_lock(&registry_lock);
    for (Stream *stream = registry; stream; stream = stream->next)
        catch_up(stream, submitted_so_far(stream));
    pthread_mutex_unlock(&registry_lock);
}

static void register_stream(Stream *stream) {
    static uint64_t last_id;
    pthread_mutex_lock(&registry_lock);
    if (last_id == 0) /* by now the runtime has registered its own handlers, which run later */
        atexit(settle_streams);
    stream->id = ++last_id;
    streams_of_rank[stream->rank]++;
    stream->next = registry;
    if (registry)
        registry->previous = stream;
    registry = stream;
    pthread_mutex_unlock(&registry_lock);
}

static void unregister_stream(Stream *stream) {
    pthread_mutex_lock(&registry_lock);
    streams_of_rank[stream->rank]--;
    *(stream->previous ? &stream->previous->next : &registry) = stream->next;
    if (stream->next)
        stream->next->previous = stream->previous;
    pthread_mutex_unlock(&registry_lock);
}

static uint32_t rank_of(ze_command_queue_priority_t priority) {
    if (priority == ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW)
        return RANK_LOW;
    return priority == ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH ? RANK_HIGH : RANK_NORMAL;
}

ze_result_t stream_create(Context *context, Device *device, const ze_command_queue_desc_t *desc,
                          Stream **out) {
    ze_command_queue_group_properties_t group;
    TRY(context_open_device(context, device));
    TRY(device_queue_group(device, desc->ordinal, &group));
    REQUIRE(desc->index < group.numQueues, INVALID_ARGUMENT,
            "there is no queue %u; the group has %u", desc->index, group.numQueues);
    REQUIRE_IF_STRICT(!(desc->flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER), INVALID_ENUMERATION,
                      IN_ORDER_REFUSAL);
    const dnnl_lz_cuda_stream_desc_t *lent =
        find_record(desc->pNext, DNNL_LZ_STRUCTURE_TYPE_CUDA_STREAM_DESC);
    REQUIRE(!lent || device->backend == &cuda_backend, UNSUPPORTED_FEATURE,
            "only an NVIDIA GPU can use a CUDA stream");
    Stream *stream = malloc(sizeof *stream);
    if (!stream)
        return OUT_OF_MEMORY();
    *stream = (Stream){.device = device,
                       .native = lent ? lent->stream : NULL,
                       .rank = rank_of(desc->priority),
                       .is_borrowed = lent != NULL,
                       .is_synchronous = desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .issuing = PTHREAD_MUTEX_INITIALIZER};
    ze_result_t result = lent ? ZE_RESULT_SUCCESS : device->backend->stream_create(stream);
    if (result != ZE_RESULT_SUCCESS) {
        free(stream);
        return result;
    }
    register_stream(stream);
    *out = stream;
    return ZE_RESULT_SUCCESS;
}

void stream_destroy(Stream *stream) {
    if (is_forked)
        return;
    bell_ring_later(NULL); /* it may be this stream's */
    unregister_stream(stream);
    stream->is_closing = true;
    if (stream->has_thread) {
        bell_ring(&stream->work);
        bell_ring(&event_bell);
        pthread_join(stream->thread, NULL);
    }
    if (!stream->is_borrowed) {
        stream->device->backend->stream_finish(stream);
        stream->device->backend->stream_destroy(stream);
    }
    if (strict_mode)
        strict_milestone_seen(stream, strict_milestone(stream));
    marker_release(stream->tail);
    buffer_free(&stream->backlog);
    buffer_free(&stream->taken);
    pthread_mutex_destroy(&stream->issuing);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

/* Moves the commands from `offset` on to the backlog. */
static ze_result_t hand_over(Stream *stream, Buffer *commands, size_t offset) {
    if (!stream->has_thread)
        stream->has_thread = start_thread(&stream->thread, "ze-stream", run_stream, stream);
    REQUIRE(stream->has_thread, OUT_OF_HOST_MEMORY, "the driver cannot start a thread");
    buffer_append(&stream->backlog, commands->data + offset, commands->size - offset);
    if (stream->backlog.failed) {
        stream->backlog.failed = false;
        return OUT_OF_MEMORY();
    }
    commands->size = offset;
    atomic_store_explicit(&stream->thread_limit, thread_limit, memory_order_relaxed);
    atomic_store_explicit(&stream->submitted, stream->submitted + 1, memory_order_relaxed);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t submit_locked(Stream *stream, Buffer *commands) {
    if (strict_mode)
        TRY(strict_submit(stream, commands));
    size_t offset = 0;
    if (stream->device->backend->offload && stream->issued == stream->submitted) {
        for (Command *command; (command = command_at(commands, offset)); offset += command->size) {
            /* Work left to the thread would fall behind what the stream's owner adds next. */
            ze_result_t result = issue_command(stream, command, stream->is_borrowed);
            if (result == ZE_RESULT_NOT_READY)
                break;
            TRY(result);
        }
    }
    return offset < commands->size ? hand_over(stream, commands, offset) : ZE_RESULT_SUCCESS;
}

ze_result_t stream_submit(Stream *stream, Buffer *commands) {
    ze_result_t result = device_status(stream->device);
    if (result == ZE_RESULT_SUCCESS && commands->size) {
        pthread_mutex_lock(&stream->lock);
        result = submit_locked(stream, commands);
        size_t backlog = stream->backlog.size;
        uint64_t submitted = stream->submitted;
        pthread_mutex_unlock(&stream->lock);
        if (backlog && is_holding && !stream->device->backend->offload)
            bell_ring_later(&stream->work);
        else if (backlog)
            bell_ring(&stream->work);
        if (backlog > MAX_BACKLOG)
            catch_up(stream, submitted);
    }
    commands_truncate(commands, 0);
    TRY(result);
    return stream->is_synchronous ? stream_wait(stream, UINT64_MAX) : ZE_RESULT_SUCCESS;
}

ze_result_t stream_wait(Stream *stream, uint64_t timeout) {
    uint64_t start = now_ns(), deadline = deadline_after(timeout);
    TRY(device_status(stream->device));
    pthread_mutex_lock(&stream->lock);
    uint64_t submitted = stream->submitted;
    Milestone milestone = strict_mode ? strict_milestone(stream) : (Milestone){0};
    pthread_mutex_unlock(&stream->lock);
    for (;;) {
        unsigned seen = bell_read(&stream->progress);
        if (stream->issued >= submitted)
            break;
        if (!bell_wait(&stream->progress, seen, deadline))
            return ZE_RESULT_NOT_READY;
    }
    for (const Offload *offload = stream->device->backend->offload; offload;) {
        ze_result_t result = offload->stream_query(stream);
        if (result == ZE_RESULT_SUCCESS)
            break;
        if (result != ZE_RESULT_NOT_READY || !pause_until(start, deadline))
            return result;
    }
    TRY(device_status(stream->device));
    if (strict_mode)
        strict_milestone_seen(stream, milestone);
    return ZE_RESULT_SUCCESS;
}
