/* Each append that signals a counter-based event gets an ordinary event of its own, a site, and
 * the handle's `target` is the latest. A wait holds on to the site that the handle had then.
 *
 * A site in a recorded list is the event of that list's first run. Each later run gets a new one,
 * the site's `target`, so that those who wait for an earlier run are not disturbed. */
#include "counter.h"

#include <string.h>

#include "strict.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static Event *retained(Event *event) {
    retain(&event->references);
    return event;
}

static Event *latest_run(Event *site) {
    return site->target ? site->target : site;
}

static void set_target(Event *event, Event *target) {
    Event *previous = event->target;
    event->target = retained(target);
    if (previous)
        event_release(previous);
}

static ze_result_t create_like(const Event *model, Event **out) {
    TRY(event_create(model->context, out));
    (*out)->is_timed = model->is_timed;
    return ZE_RESULT_SUCCESS;
}

Event *counter_retain_current(Event *event) {
    if (!event->is_counter_based)
        return retained(event);
    pthread_mutex_lock(&lock);
    Event *current = retained(latest_run(event->target));
    pthread_mutex_unlock(&lock);
    return current;
}

Event *counter_retain_for(List *list, Event *event) {
    if (list->stream || !event->is_counter_based)
        return counter_retain_current(event);
    pthread_mutex_lock(&lock);
    Event *site = retained(event->target);
    pthread_mutex_unlock(&lock);
    list->recording->has_sites |= site->is_site;
    return site;
}

ze_result_t counter_add_site(List *list, Event *handle, Event **site) {
    TRY(create_like(handle, site));
    if (list->stream)
        return ZE_RESULT_SUCCESS;
    Command *command = command_add(&list->recording->commands, COMMAND_SITE, 0);
    if (!command) {
        event_release(*site);
        return OUT_OF_MEMORY();
    }
    command->site.handle = retained(handle);
    command->site.event = retained(*site);
    (*site)->is_site = list->recording->has_sites = true;
    return ZE_RESULT_SUCCESS;
}

void counter_move(Event *handle, Event *site) {
    pthread_mutex_lock(&lock);
    set_target(handle, site);
    pthread_mutex_unlock(&lock);
}

static ze_result_t begin_run(Event *handle, Event *site) {
    if (site->has_run) {
        Event *next;
        TRY(create_like(site, &next));
        set_target(site, next);
        event_release(next);
    }
    site->has_run = true;
    set_target(handle, site);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t copy_command(const Command *command, Recording *run) {
    Command *copy = buffer_extend(&run->commands, command->size);
    if (!copy)
        return OUT_OF_MEMORY();
    memcpy(copy, command, command->size);
    if (command_has_launch(copy))
        retain(&copy->launch.function->module->references);
    else if (copy->kind == COMMAND_QUERY)
        copy->times.event = retained(latest_run(copy->times.event));
    else if (command_has_event(copy))
        copy->event = retained(latest_run(copy->event));
    return command_has_marker(copy) ? event_prepare(copy->event, run->device) : ZE_RESULT_SUCCESS;
}

static ze_result_t copy_commands(const Recording *recording, Recording *run) {
    FOR_EACH_COMMAND (command, &recording->commands) {
        TRY(command->kind == COMMAND_SITE ? begin_run(command->site.handle, command->site.event)
                                          : copy_command(command, run));
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t bind_run(Recording **recording) {
    Recording *run = recording_create((*recording)->device);
    if (!run)
        return OUT_OF_MEMORY();
    pthread_mutex_lock(&lock);
    ze_result_t result = copy_commands(*recording, run);
    pthread_mutex_unlock(&lock);
    recording_release(*recording);
    *recording = run;
    return result;
}

ze_result_t counter_bind_runs(Buffer *commands) {
    FOR_EACH_COMMAND (command, commands) {
        if (command->kind == COMMAND_RUN && command->run.recording->has_sites)
            TRY(bind_run(&command->run.recording));
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t check_desc(const ze_event_counter_based_desc_t *desc) {
    REQUIRE_POINTER(desc);
    REQUIRE_IF_STRICT(false, UNSUPPORTED_FEATURE,
                      "counter-based events need in-order lists, and " IN_ORDER_REFUSAL);
    REQUIRE(!(desc->flags & ZE_EVENT_COUNTER_BASED_FLAG_IPC), UNSUPPORTED_FEATURE,
            "events cannot be shared between processes");
    REQUIRE(!find_record(desc->pNext,
                         ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_EXTERNAL_SYNC_ALLOCATION_DESC) &&
                !find_record(desc->pNext,
                             ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_EXTERNAL_AGGREGATE_STORAGE_DESC),
            UNSUPPORTED_FEATURE, "an event's counter cannot lie in the caller's memory");
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventCounterBasedCreate(Context *context, Device *device,
                                      const ze_event_counter_based_desc_t *desc, Event **out) {
    CLEAR_RESULT(out);
    TRY(context_open_device(context, device));
    TRY(check_desc(desc));
    Event *handle;
    TRY(event_create(context, &handle));
    handle->is_counter_based = true;
    /* Outside strict mode the device's clock is the host's. */
    handle->is_timed = desc->flags & (ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP |
                                      ZE_EVENT_COUNTER_BASED_FLAG_HOST_TIMESTAMP);
    ze_result_t result = create_like(handle, &handle->target);
    if (result != ZE_RESULT_SUCCESS) {
        event_release(handle);
        return result;
    }
    event_start(handle->target, NULL);
    event_signal(handle->target, NULL); /* it begins complete */
    *out = handle;
    return ZE_RESULT_SUCCESS;
}
