/* Recorded commands: who owns what, and which of them replay as one batch. */
#include <stdlib.h>
#include <string.h>

#include "backend.h"

Command *command_add(Buffer *commands, CommandKind kind, size_t payload_size) {
    size_t size = align_up(sizeof(Command) + payload_size, _Alignof(Command));
    Command *command = buffer_extend(commands, size);
    commands->failed = false;
    if (command) {
        memset(command, 0, sizeof *command);
        command->kind = kind;
        command->size = size;
    }
    return command;
}

ze_result_t command_add_event(Buffer *commands, CommandKind kind, Event *event, bool is_alone) {
    Command *command = command_add(commands, kind, 0);
    if (!command)
        return OUT_OF_MEMORY();
    command->event = event;
    command->is_alone = is_alone;
    retain(&event->references);
    return ZE_RESULT_SUCCESS;
}

void commands_truncate(Buffer *commands, size_t offset) {
    for (Command *at = command_at(commands, offset); at; at = command_after(commands, at)) {
        if (command_has_launch(at))
            module_release(at->launch.function->module);
        else if (at->kind == COMMAND_RUN)
            recording_release(at->run.recording);
        else if (command_has_event(at))
            event_release(at->event);
        else if (at->kind == COMMAND_QUERY)
            event_release(at->times.event);
        else if (at->kind == COMMAND_SITE)
            event_release(at->site.handle), event_release(at->site.event);
    }
    commands->size = offset;
}

Recording *recording_create(Device *device) {
    Recording *recording = malloc(sizeof *recording);
    if (recording)
        *recording = (Recording){.references = 1, .device = device};
    return recording;
}

static size_t batch_count(const Recording *recording) {
    return recording->batches.size / sizeof(Batch);
}

static void batch_free(Device *device, Batch *batch) {
    if (batch->native)
        device->backend->offload->batch_destroy(device, batch->native);
    for (size_t i = 0; i < batch->markers.size / sizeof(Marker *); i++)
        marker_release(((Marker **)batch->markers.data)[i]);
    buffer_free(&batch->markers);
}

void recording_release(Recording *recording) {
    if (!release_is_last(&recording->references))
        return;
    Batch *batches = (Batch *)recording->batches.data;
    for (size_t i = 0; i < batch_count(recording); i++)
        batch_free(recording->device, &batches[i]);
    buffer_free(&recording->batches);
    commands_truncate(&recording->commands, 0);
    buffer_free(&recording->commands);
    free(recording);
}

/* Each marker stalls the device, so one serves all the events between two pieces of work. */
static ze_result_t add_markers(const Recording *recording, Batch *batch) {
    Marker *shared = NULL;
    for (size_t offset = batch->begin; offset < batch->end;) {
        const Command *command = command_at(&recording->commands, offset);
        offset += command->size;
        if (command->kind == COMMAND_LAUNCH || command->kind == COMMAND_FILL)
            shared = NULL;
        if (!command_has_marker(command))
            continue;
        if (shared)
            retain(&shared->references);
        else
            TRY(marker_create(recording->device, true, &shared));
        buffer_append(&batch->markers, &shared, sizeof shared);
        if (batch->markers.failed) {
            marker_release(shared);
            return OUT_OF_MEMORY();
        }
    }
    return ZE_RESULT_SUCCESS;
}

/* A batch only saves time, so its commands are issued one by one if it cannot be built. */
static void add_batch(Recording *recording, Batch batch) {
    bool is_built =
        add_markers(recording, &batch) == ZE_RESULT_SUCCESS &&
        recording->device->backend->offload->batch_create(recording, &batch) == ZE_RESULT_SUCCESS;
    if (is_built)
        buffer_append(&recording->batches, &batch, sizeof batch);
    if (!is_built || recording->batches.failed)
        batch_free(recording->device, &batch);
}

static void build_batches(Recording *recording) {
    const Offload *offload = recording->device->backend->offload;
    for (size_t offset = 0; offset < recording->commands.size;) {
        Batch batch = {.begin = offset, .end = offset};
        size_t launches = 0;
        const Command *command;
        while ((command = command_at(&recording->commands, batch.end)) && !command->blocks &&
               offload->can_batch(command)) {
            launches += command->kind == COMMAND_LAUNCH;
            batch.has_events |= command_has_event(command);
            batch.end += command->size;
        }
        if (launches > 1)
            add_batch(recording, batch);
        offset = batch.end + (command ? command->size : 0);
    }
    recording->is_batched = true;
}

void recording_note_run(Recording *recording) {
    if (recording->device->backend->offload && recording->runs < 2 && ++recording->runs == 2)
        build_batches(recording);
}

static int compare_begin(const void *offset, const void *batch) {
    size_t wanted = *(const size_t *)offset, begin = ((const Batch *)batch)->begin;
    return (wanted > begin) - (wanted < begin);
}

const Batch *recording_batch_at(const Recording *recording, size_t offset) {
    if (!recording->is_batched || batch_count(recording) == 0)
        return NULL;
    return bsearch(&offset, recording->batches.data, batch_count(recording), sizeof(Batch),
                   compare_begin);
}
