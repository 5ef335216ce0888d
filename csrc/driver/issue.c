/* Turns commands into calls of a back end. */
#include "backend.h"
#include "host_memory.h"

static ze_result_t issue_wait(Stream *stream, Event *event, bool may_block) {
    const Backend *backend = stream->device->backend;
    Marker *marker;
    for (;;) {
        unsigned seen = bell_read(&event_bell);
        if (event_can_pass(event, &marker))
            break;
        if (!may_block || stream->is_closing)
            return ZE_RESULT_NOT_READY;
        TRY(device_status(stream->device));
        stream->stalled_at = seen;
        if (!stream->is_stalled) {
            TRY(backend->stream_finish(stream));
            stream->is_stalled = true;
            bell_ring(&stream->progress);
        }
        bell_wait(&event_bell, seen, NO_DEADLINE);
    }
    if (atomic_exchange(&stream->is_stalled, false))
        stream_give_way(stream);
    ze_result_t result =
        marker ? backend->offload->marker_await(stream, marker->native) : ZE_RESULT_SUCCESS;
    marker_release(marker);
    return result;
}

static void note_marker(const Command *command, Marker *marker) {
    if (command->kind == COMMAND_START)
        event_start(command->event, marker);
    else
        event_signal(command->event, marker);
}

static void set_tail(Stream *stream, Marker *marker) {
    if (marker)
        retain(&marker->references);
    marker_release(stream->tail);
    stream->tail = marker;
}

/* Each marker stalls the device. So while the last command is still running, its end also serves
 * as the next one's start. Once the stream has run dry, that would count the idle time. */
static bool can_start_at_tail(const Stream *stream) {
    Device *device = stream->device;
    return stream->tail && device->backend->offload->marker_query(device, stream->tail->native) ==
                               ZE_RESULT_NOT_READY;
}

static ze_result_t issue_marker(Stream *stream, const Command *command) {
    const Backend *backend = stream->device->backend;
    bool is_start = command->kind == COMMAND_START;
    if (is_start && can_start_at_tail(stream)) {
        event_start(command->event, stream->tail);
        return ZE_RESULT_SUCCESS;
    }
    Marker *marker = NULL;
    if (backend->offload)
        TRY(event_marker(command->event, stream->device, is_start, &marker));
    ze_result_t result = marker ? backend->offload->marker_record(stream, marker->native)
                                : backend->stream_finish(stream);
    if (result == ZE_RESULT_SUCCESS) {
        note_marker(command, marker);
        /* The owner of a borrowed stream adds work that the driver does not see. */
        if (!is_start && command->event->is_timed && !stream->is_borrowed)
            set_tail(stream, marker);
    }
    marker_release(marker);
    return result;
}

static ze_result_t issue_copy(Stream *stream, const Copy *copy, bool on_host) {
    if (!on_host)
        return stream->device->backend->offload->copy(stream, copy);
    TRY(stream->device->backend->stream_finish(stream));
    host_copy(copy, stream->thread_limit);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t issue_fill(Stream *stream, const Command *command) {
    if (!command->on_host)
        return stream->device->backend->offload->fill(stream, &command->fill, command->payload);
    TRY(stream->device->backend->stream_finish(stream));
    host_fill(&command->fill, command->payload, stream->thread_limit);
    return ZE_RESULT_SUCCESS;
}

/* `here` is on the stack, so the copy must be over before this returns. */
static ze_result_t transfer(Stream *stream, Operand operand, void *here, size_t size,
                            bool is_write) {
    Region there = linear_region(operand.address, size), local = linear_region(here, size);
    Copy copy = is_write ? (Copy){there, local} : (Copy){local, there};
    TRY(issue_copy(stream, &copy, operand.on_host));
    return stream->device->backend->stream_finish(stream);
}

static ze_result_t issue_timestamp(Stream *stream, const Command *command) {
    TRY(stream->device->backend->stream_finish(stream));
    uint64_t ticks = device_ticks(now_ns(), stream->device->properties.timestampValidBits);
    return transfer(stream, command->times.dst, &ticks, sizeof ticks, true);
}

/* Level Zero leaves the times of an event that is not signalled undefined. They are zeros here. */
static ze_result_t issue_query(Stream *stream, const Command *command) {
    ze_kernel_timestamp_result_t times = {0};
    TRY(stream->device->backend->stream_finish(stream));
    ze_result_t result = zeEventQueryKernelTimestamp(command->times.event, &times);
    TRY(result == ZE_RESULT_NOT_READY ? ZE_RESULT_SUCCESS : result);
    return transfer(stream, command->times.dst, &times, sizeof times, true);
}

static ze_result_t issue_indirect_launch(Stream *stream, const Command *command) {
    const IndirectLaunch *indirect = &command->indirect;
    Launch launch = indirect->launch;
    uint32_t count = UINT32_MAX;
    if (indirect->count.address)
        TRY(transfer(stream, indirect->count, &count, sizeof count, false));
    if (indirect->index >= count)
        return ZE_RESULT_SUCCESS;
    TRY(transfer(stream, indirect->groups, launch.groups, sizeof launch.groups, false));
    if (!launch.groups[0] || !launch.groups[1] || !launch.groups[2])
        return ZE_RESULT_SUCCESS;
    TRY(launch_check_grid(&launch));
    return stream->device->backend->launch(stream, &launch, command->payload);
}

static ze_result_t issue_batch(Stream *stream, const Recording *recording, const Batch *batch) {
    set_tail(stream, NULL);
    TRY(stream->device->backend->offload->batch_launch(stream, batch->native));
    Marker **marker = (Marker **)batch->markers.data;
    for (size_t offset = batch->begin; batch->has_events && offset < batch->end;) {
        const Command *command = command_at(&recording->commands, offset);
        if (command_has_marker(command))
            note_marker(command, *marker++);
        else if (command->kind == COMMAND_RESET)
            event_reset(command->event);
        offset += command->size;
    }
    return ZE_RESULT_SUCCESS;
}

/* Keeps its place in *offset, so that the stream's thread can take over halfway. */
static ze_result_t issue_run(Stream *stream, Recording *recording, size_t *offset, bool may_block) {
    for (Command *command; (command = command_at(&recording->commands, *offset));) {
        const Batch *batch = recording_batch_at(recording, *offset);
        TRY(batch ? issue_batch(stream, recording, batch)
                  : issue_command(stream, command, may_block));
        *offset = batch ? batch->end : *offset + command->size;
    }
    return ZE_RESULT_SUCCESS;
}

static bool takes_device_time(CommandKind kind) {
    return kind == COMMAND_LAUNCH || kind == COMMAND_INDIRECT_LAUNCH || kind == COMMAND_COPY ||
           kind == COMMAND_FILL || kind == COMMAND_TIMESTAMP || kind == COMMAND_QUERY ||
           kind == COMMAND_WAIT;
}

ze_result_t issue_command(Stream *stream, Command *command, bool may_block) {
    if (command->blocks && !may_block)
        return ZE_RESULT_NOT_READY;
    if (takes_device_time(command->kind))
        set_tail(stream, NULL);
    switch (command->kind) {
    case COMMAND_LAUNCH:
        return stream->device->backend->launch(stream, &command->launch, command->payload);
    case COMMAND_INDIRECT_LAUNCH:
        return issue_indirect_launch(stream, command);
    case COMMAND_COPY:
        return issue_copy(stream, &command->copy, command->on_host);
    case COMMAND_FILL:
        return issue_fill(stream, command);
    case COMMAND_TIMESTAMP:
        return issue_timestamp(stream, command);
    case COMMAND_QUERY:
        return issue_query(stream, command);
    case COMMAND_WAIT:
        return issue_wait(stream, command->event, may_block);
    case COMMAND_START:
    case COMMAND_SIGNAL:
        return issue_marker(stream, command);
    case COMMAND_RESET:
        if (!stream->device->backend->offload)
            TRY(stream->device->backend->stream_finish(stream));
        event_reset(command->event);
        break;
    case COMMAND_RUN:
        return issue_run(stream, command->run.recording, &command->run.offset, may_block);
    case COMMAND_SITE:
    case COMMAND_BARRIER:
    case COMMAND_ACCESS:
        break;
    }
    return ZE_RESULT_SUCCESS;
}
