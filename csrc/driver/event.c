/* Event pools and events. An event's state lives on the host, whatever device signals it. */
#include <stdlib.h>

#include "backend.h"
#include "counter.h"
#include "strict.h"

Bell event_bell;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

ze_result_t marker_create(Device *device, bool is_timed, Marker **out) {
    void *native;
    TRY(device->backend->offload->marker_create(device, is_timed, &native));
    Marker *marker = malloc(sizeof *marker);
    if (!marker) {
        device->backend->offload->marker_destroy(device, native);
        return OUT_OF_MEMORY();
    }
    *marker = (Marker){1, device, native};
    *out = marker;
    return ZE_RESULT_SUCCESS;
}

static Marker *marker_retain(Marker *marker) {
    if (marker)
        retain(&marker->references);
    return marker;
}

void marker_release(Marker *marker) {
    if (!marker || !release_is_last(&marker->references))
        return;
    marker->device->backend->offload->marker_destroy(marker->device, marker->native);
    free(marker);
}

static void markers_release(Markers markers) {
    marker_release(markers.start);
    marker_release(markers.end);
}

static void pool_release(EventPool *pool) {
    if (!release_is_last(&pool->references))
        return;
    context_release(pool->context);
    free(pool->is_taken);
    free(pool);
}

ze_result_t zeEventPoolCreate(Context *context, const ze_event_pool_desc_t *desc,
                              uint32_t device_count, Device **devices, EventPool **out) {
    CLEAR_RESULT(out);
    REQUIRE_HANDLE(context);
    REQUIRE_POINTER(desc);
    REQUIRE(desc->count > 0, INVALID_SIZE, "an event pool cannot be empty");
    REQUIRE(devices || device_count == 0, INVALID_SIZE, "the list of devices is null");
    REQUIRE(!(desc->flags & ZE_EVENT_POOL_FLAG_IPC), UNSUPPORTED_FEATURE,
            "events cannot be shared between processes");
    EventPool *pool = malloc(sizeof *pool);
    atomic_bool *is_taken = strict_mode ? calloc(desc->count, sizeof *is_taken) : NULL;
    if (!pool || (strict_mode && !is_taken)) {
        free(pool);
        free(is_taken);
        return OUT_OF_MEMORY();
    }
    *pool = (EventPool){.references = 1,
                        .context = context,
                        .flags = desc->flags,
                        .capacity = desc->count,
                        .is_taken = is_taken};
    retain(&context->references);
    *out = pool;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventPoolDestroy(EventPool *pool) {
    REQUIRE_HANDLE(pool);
    REQUIRE_IF_STRICT(pool->event_count == 0, HANDLE_OBJECT_IN_USE,
                      "a pool's events must be destroyed before it");
    pool_release(pool);
    return ZE_RESULT_SUCCESS;
}

ze_result_t event_create(Context *context, Event **out) {
    Event *event = calloc(1, sizeof *event + context->driver->device_count * sizeof(Markers));
    if (!event)
        return OUT_OF_MEMORY();
    event->references = 1;
    event->context = context;
    event->signal_scope = ZE_EVENT_SCOPE_FLAG_HOST;
    retain(&context->references);
    *out = event;
    return ZE_RESULT_SUCCESS;
}

void event_release(Event *event) {
    if (!release_is_last(&event->references))
        return;
    markers_release(event->latest);
    for (uint32_t i = 0; i < event->context->driver->device_count; i++)
        markers_release(event->own[i]);
    if (event->target)
        event_release(event->target);
    if (event->pool)
        pool_release(event->pool);
    context_release(event->context);
    free(event);
}

ze_result_t zeEventCreate(EventPool *pool, const ze_event_desc_t *desc, Event **out) {
    CLEAR_RESULT(out);
    REQUIRE_HANDLE(pool);
    REQUIRE_POINTER(desc);
    REQUIRE(desc->index < pool->capacity, INVALID_ARGUMENT, "event index %u is beyond a pool of %u",
            desc->index, pool->capacity);
    REQUIRE_IF_STRICT(!pool->is_taken[desc->index], INVALID_ARGUMENT,
                      "another event has index %u of this pool", desc->index);
    TRY(event_create(pool->context, out));
    Event *event = *out;
    event->pool = pool;
    event->index = desc->index;
    event->signal_scope = desc->signal;
    event->wait_scope = desc->wait;
    event->is_timed = pool->flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP |
                                     ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP);
    retain(&pool->references);
    pool->event_count++;
    if (strict_mode)
        pool->is_taken[desc->index] = true;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventDestroy(Event *event) {
    REQUIRE_HANDLE(event);
    if (strict_mode)
        event->pool->is_taken[event->index] = false;
    if (event->pool)
        event->pool->event_count--;
    event_release(event);
    return ZE_RESULT_SUCCESS;
}

ze_result_t event_prepare(Event *event, Device *device) {
    if (!device->backend->offload)
        return ZE_RESULT_SUCCESS;
    Markers *markers = &event->own[device->index];
    ze_result_t result = ZE_RESULT_SUCCESS;
    pthread_mutex_lock(&lock);
    if (!markers->end)
        result = marker_create(device, event->is_timed, &markers->end);
    if (result == ZE_RESULT_SUCCESS && event->is_timed && !markers->start)
        result = marker_create(device, true, &markers->start);
    pthread_mutex_unlock(&lock);
    return result;
}

ze_result_t event_marker(Event *event, Device *device, bool is_start, Marker **out) {
    Markers *own = &event->own[device->index];
    Marker *lent = NULL;
    ze_result_t result = ZE_RESULT_SUCCESS;
    pthread_mutex_lock(&lock);
    /* The last end may also be some event's start, whose time must not be overwritten. */
    if (!is_start && own->start && own->end->references > 1u + (event->latest.end == own->end)) {
        Marker *end = own->end;
        result = marker_create(device, true, &own->end);
        lent = result == ZE_RESULT_SUCCESS ? end : NULL;
    }
    *out = result == ZE_RESULT_SUCCESS ? marker_retain(is_start ? own->start : own->end) : NULL;
    pthread_mutex_unlock(&lock);
    marker_release(lent);
    return result;
}

static void set_state(Event *event, EventState state, Marker *marker) {
    pthread_mutex_lock(&lock);
    Marker *previous = event->latest.end;
    event->latest.end = marker_retain(marker);
    event->state = state;
    event->issues++;
    if (state == EVENT_SIGNALLED && event->is_timed)
        event->end_ns = now_ns();
    pthread_mutex_unlock(&lock);
    marker_release(previous);
    if (state != EVENT_CLEAR)
        bell_ring(&event_bell);
}

void event_reset(Event *event) {
    set_state(event, EVENT_CLEAR, NULL);
}

void event_signal(Event *event, Marker *marker) {
    set_state(event, marker ? EVENT_ISSUED : EVENT_SIGNALLED, marker);
}

void event_start(Event *event, Marker *marker) {
    pthread_mutex_lock(&lock);
    Marker *previous = event->latest.start;
    event->latest.start = marker_retain(marker);
    event->issues++;
    event->start_ns = now_ns();
    pthread_mutex_unlock(&lock);
    marker_release(previous);
}

/* The state at one moment, so that the device can be asked without the lock. */
typedef struct {
    EventState state;
    uint64_t issues;
    Marker *pending; /* a reference, if the state is EVENT_ISSUED */
} Snapshot;

static Snapshot take_snapshot(Event *event) {
    pthread_mutex_lock(&lock);
    Marker *pending = event->state == EVENT_ISSUED ? event->latest.end : NULL;
    Snapshot snapshot = {event->state, event->issues, marker_retain(pending)};
    pthread_mutex_unlock(&lock);
    return snapshot;
}

bool event_can_pass(Event *event, Marker **marker) {
    Snapshot snapshot = take_snapshot(event);
    *marker = snapshot.pending;
    return snapshot.state != EVENT_CLEAR;
}

/* Brings the state up to date with the device; *state is what it was before. */
static ze_result_t poll(Event *event, EventState *state) {
    TRY(zeContextGetStatus(event->context));
    Snapshot snapshot = take_snapshot(event);
    *state = snapshot.state;
    if (!snapshot.pending)
        return *state == EVENT_SIGNALLED ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
    Device *device = snapshot.pending->device;
    ze_result_t result = device->backend->offload->marker_query(device, snapshot.pending->native);
    marker_release(snapshot.pending);
    TRY(result);
    pthread_mutex_lock(&lock);
    if (event->issues == snapshot.issues)
        event->state = EVENT_SIGNALLED;
    pthread_mutex_unlock(&lock);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t wait_for_signal(Event *event, uint64_t timeout) {
    uint64_t start = now_ns(), deadline = deadline_after(timeout);
    for (;;) {
        unsigned seen = bell_read(&event_bell);
        EventState state = EVENT_CLEAR;
        ze_result_t result = poll(event, &state);
        if (result != ZE_RESULT_NOT_READY)
            return result;
        bool has_time = state == EVENT_ISSUED ? pause_until(start, deadline)
                                              : bell_wait(&event_bell, seen, deadline);
        if (!has_time)
            return ZE_RESULT_NOT_READY;
    }
}

ze_result_t event_wait(Event *event, uint64_t timeout) {
    TRY(wait_for_signal(event, timeout));
    return strict_mode ? strict_event_seen(event) : ZE_RESULT_SUCCESS;
}

static ze_result_t check_host_access(const Event *event) {
    REQUIRE_HANDLE(event);
    REQUIRE_IF_STRICT(event->pool->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                      INVALID_SYNCHRONIZATION_OBJECT,
                      "the host can only signal or wait for events of a HOST_VISIBLE pool");
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostSignal(Event *event) {
    TRY(check_host_access(event));
    REQUIRE(!event->is_counter_based, INVALID_ARGUMENT, COUNTER_REFUSAL);
    if (strict_mode)
        strict_set_event(event, true);
    event_start(event, NULL);
    event_signal(event, NULL);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostReset(Event *event) {
    REQUIRE_HANDLE(event);
    REQUIRE(!event->is_counter_based, INVALID_ARGUMENT, COUNTER_REFUSAL);
    if (strict_mode)
        strict_set_event(event, false);
    event_reset(event);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostSynchronize(Event *event, uint64_t timeout) {
    TRY(check_host_access(event));
    if (!event->is_counter_based)
        return event_wait(event, timeout);
    Event *current = counter_retain_current(event);
    ze_result_t result = event_wait(current, timeout);
    event_release(current);
    return result;
}

ze_result_t zeEventQueryStatus(Event *event) {
    return zeEventHostSynchronize(event, 0);
}

/* Keeps the times, so that every query of one signal gives the same. */
static void keep_times(Event *event, uint64_t issues, uint64_t start_ns, uint64_t end_ns) {
    Markers spent = {0};
    pthread_mutex_lock(&lock);
    if (event->issues == issues && event->state == EVENT_SIGNALLED) {
        event->start_ns = start_ns;
        event->end_ns = end_ns;
        spent = event->latest;
        event->latest = (Markers){0};
    }
    pthread_mutex_unlock(&lock);
    markers_release(spent);
}

static ze_result_t read_times(Event *event, uint64_t *start_ns, uint64_t *end_ns) {
    pthread_mutex_lock(&lock);
    Markers markers = {marker_retain(event->latest.start), marker_retain(event->latest.end)};
    uint64_t issues = event->issues;
    *start_ns = event->start_ns;
    *end_ns = event->end_ns;
    pthread_mutex_unlock(&lock);
    ze_result_t result = ZE_RESULT_SUCCESS;
    if (markers.start && markers.end) {
        Device *device = markers.end->device;
        result = device->backend->offload->marker_times(device, markers.start->native,
                                                        markers.end->native, start_ns, end_ns);
        if (result == ZE_RESULT_SUCCESS)
            keep_times(event, issues, *start_ns, *end_ns);
    } else if (markers.start || markers.end) { /* it is being signalled again */
        result = ZE_RESULT_NOT_READY;
    }
    markers_release(markers);
    return result;
}

ze_result_t event_times(Event *event, uint64_t *start_ns, uint64_t *end_ns) {
    Event *current = counter_retain_current(event);
    ze_result_t result = wait_for_signal(current, 0);
    if (result == ZE_RESULT_SUCCESS)
        result = read_times(current, start_ns, end_ns);
    event_release(current);
    return result;
}
