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
        if (!stream->is_stalled) {
            TRY(backend->stream_finish(stream));
            stream->is_stalled = true;
            bell_ring(&stream->progress);
        }
        bell_wait(&event_bell, seen, NO_DEADLINE);
    }
    stream->is_stalled = false;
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

static ze_result_t issue_marker(Stream *stream, const Command *command) {
    const Backend *backend = stream->device->backend;
    Markers own = command->event->own[stream->device->index];
    Marker *marker = command->kind == COMMAND_START ? own.start : own.end;
    TRY(marker ? backend->offload->marker_record(stream, marker->native)
               : backend->stream_finish(stream));
    note_marker(command, marker);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t issue_copy(Stream *stream, const Copy *copy, bool on_host) {
    if (!on_host)
        return stream->device->backend->offload->copy(stream, copy);
    TRY(stream->device->backend->stream_finish(stream));
    host_copy(copy);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t issue_fill(Stream *stream, const Command *command) {
    if (!command->on_host)
        return stream->device->backend->offload->fill(stream, &command->fill, command->payload);
    TRY(stream->device->backend->stream_finish(stream));
    host_fill(&command->fill, command->payload);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t issue_timestamp(Stream *stream, const Command *command) {
    TRY(stream->device->backend->stream_finish(stream));
    uint64_t ticks = device_ticks(now_ns(), stream->device->properties.timestampValidBits);
    Copy copy = {command->copy.dst, linear_region(&ticks, sizeof ticks)};
    TRY(issue_copy(stream, &copy, command->on_host));
    return stream->device->backend->stream_finish(stream);
}

static ze_result_t issue_batch(Stream *stream, const Recording *recording, const Batch *batch) {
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

ze_result_t issue_command(Stream *stream, Command *command, bool may_block) {
    if (command->blocks && !may_block)
        return ZE_RESULT_NOT_READY;
    switch (command->kind) {
    case COMMAND_LAUNCH:
        return stream->device->backend->launch(stream, &command->launch, command->payload);
    case COMMAND_COPY:
        return issue_copy(stream, &command->copy, command->on_host);
    case COMMAND_FILL:
        return issue_fill(stream, command);
    case COMMAND_TIMESTAMP:
        return issue_timestamp(stream, command);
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
    case COMMAND_BARRIER:
    case COMMAND_ACCESS:
        break;
    }
    return ZE_RESULT_SUCCESS;
}
