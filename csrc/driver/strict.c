/* Finds races by the rules of Level Zero, although the streams here run in order.
 *
 * Each submitted access to memory is kept until the host has seen it complete. It lists the
 * streams that are ordered after it, by a barrier or an event, and since when. A new access that
 * overlaps it must come from one of those streams, unless both only read. Where the order cannot
 * be known at submission, accesses are forgotten: a race may be missed, but none is made up. */
#include "strict.h"

#include <stdio.h>
#include <string.h>

#define MAX_FOLLOWERS 8
#define NAME_SIZE 80

typedef struct {
    Access access;
    uint64_t stream, time;
    const Recording *recording; /* NULL on an immediate list */
    char name[NAME_SIZE];
    bool is_behind_open_wait; /* it waits for a signal that had not been submitted */
    const Event *awaited;     /* of a wait, until its signal is submitted */
    bool is_forgotten;
    uint32_t follower_count;
    struct {
        uint64_t stream, since;
    } followers[MAX_FOLLOWERS];
} Flight;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Buffer flights; /* of Flight */
static uint64_t clock_time;

static Flight *flight_at(size_t index) {
    return index < flights.size / sizeof(Flight) ? (Flight *)flights.data + index : NULL;
}

#define FOR_EACH_FLIGHT(name)                                                                      \
    for (Flight *name = flight_at(0); name; name = flight_at((size_t)(name - flight_at(0)) + 1))

static bool range_overlaps(uintptr_t start, size_t size, const Region *region) {
    for (size_t slice = 0; slice < region->depth; slice++) {
        uintptr_t base = (uintptr_t)region_row(region, slice, 0);
        /* The first row that ends after `start`. */
        size_t row =
            start < base + region->width ? 0 : (start - base - region->width) / region->pitch + 1;
        if (row < region->height && base + row * region->pitch < start + size)
            return true;
    }
    return false;
}

bool regions_overlap(const Region *a, const Region *b) {
    if (!a->width || !b->width || !range_overlaps((uintptr_t)a->start, region_span(a), b))
        return false;
    for (size_t slice = 0; slice < a->depth; slice++)
        for (size_t row = 0; row < a->height; row++)
            if (range_overlaps((uintptr_t)region_row(a, slice, row), a->width, b))
                return true;
    return false;
}

static void sweep(void) {
    size_t kept = 0;
    FOR_EACH_FLIGHT (flight) {
        if (!flight->is_forgotten)
            *flight_at(kept++) = *flight;
    }
    flights.size = kept * sizeof(Flight);
}

static bool is_followed(const Flight *flight, uint64_t stream, uint64_t time) {
    for (uint32_t i = 0; i < flight->follower_count; i++)
        if (flight->followers[i].stream == stream)
            return flight->followers[i].since <= time;
    return false;
}

static bool is_complete_at(const Flight *flight, Milestone milestone) {
    bool is_own = flight->stream == milestone.stream && flight->time >= milestone.since &&
                  flight->time <= milestone.time;
    return is_own || is_followed(flight, milestone.stream, milestone.time);
}

/* Orders all later commands of `stream` after `milestone`. */
static void follow(const Stream *stream, Milestone milestone) {
    clock_time++;
    FOR_EACH_FLIGHT (flight) {
        if (!is_complete_at(flight, milestone) || is_followed(flight, stream->id, clock_time))
            continue;
        if (flight->follower_count == MAX_FOLLOWERS) {
            flight->is_forgotten = true;
            continue;
        }
        flight->followers[flight->follower_count].stream = stream->id;
        flight->followers[flight->follower_count++].since = clock_time;
    }
    sweep();
}

static void forget(Milestone milestone) {
    FOR_EACH_FLIGHT (flight) {
        flight->is_forgotten |= is_complete_at(flight, milestone);
    }
    sweep();
}

static const char *verb(const Access *access) {
    return access->is_write ? "writes" : "reads";
}

static ze_result_t check_race(const Flight *earlier, const Flight *later) {
    bool may_race = (earlier->access.is_write || later->access.is_write) &&
                    earlier->time != later->time &&
                    !is_followed(earlier, later->stream, later->time) &&
                    (earlier->stream == later->stream ||
                     !(earlier->is_behind_open_wait || later->is_behind_open_wait));
    REQUIRE_IF_STRICT(!may_race || !regions_overlap(&earlier->access.region, &later->access.region),
                      INVALID_ARGUMENT,
                      "%s %s memory at %p that an earlier %s %s, with no barrier, and no event of "
                      "device or host scope, between them",
                      later->name, verb(&later->access), (void *)later->access.region.start,
                      earlier->name, verb(&earlier->access));
    return ZE_RESULT_SUCCESS;
}

/* Whether `later` can stand in for `earlier`, which keeps long runs of launches cheap. */
static bool supersedes(const Flight *later, const Flight *earlier) {
    return earlier->recording == later->recording && earlier->stream == later->stream &&
           earlier->access.is_write == later->access.is_write &&
           !memcmp(&earlier->access.region, &later->access.region, sizeof(Region)) &&
           is_followed(earlier, later->stream, later->time);
}

static ze_result_t add_flight(const Flight *added) {
    FOR_EACH_FLIGHT (flight) {
        TRY(check_race(flight, added));
        flight->is_forgotten = supersedes(added, flight);
    }
    sweep();
    buffer_append(&flights, added, sizeof *added);
    return flights.failed ? OUT_OF_MEMORY() : ZE_RESULT_SUCCESS;
}

static Flight new_flight(const Stream *stream, const Recording *recording) {
    return (Flight){.stream = stream->id,
                    .time = clock_time,
                    .recording = recording,
                    .is_behind_open_wait = stream->is_behind_open_wait};
}

static ze_result_t trace_access(const Stream *stream, const Recording *recording,
                                const Buffer *commands, const Command *command) {
    Flight flight = new_flight(stream, recording);
    flight.access = command->access;
    while (command->kind == COMMAND_ACCESS)
        command = command_after(commands, command);
    if (command->kind == COMMAND_LAUNCH)
        snprintf(flight.name, NAME_SIZE, "kernel %.70s", command->launch.function->signature->name);
    else if (command->kind == COMMAND_TIMESTAMP)
        strcpy(flight.name, "timestamp");
    else
        strcpy(flight.name, command->kind == COMMAND_COPY ? "copy" : "fill");
    return add_flight(&flight);
}

static ze_result_t trace_wait(Stream *stream, const Recording *recording, Event *event) {
    if (event->history.is_signalled) {
        if (event->signal_scope || event->wait_scope)
            follow(stream, event->history.milestone);
        return ZE_RESULT_SUCCESS;
    }
    event->history.is_awaited = stream->is_behind_open_wait = true;
    /* The wait itself keeps its list in flight, until anything after it is seen complete. */
    clock_time++;
    Flight flight = new_flight(stream, recording);
    flight.awaited = event;
    flight.follower_count = 1;
    flight.followers[0].stream = stream->id;
    flight.followers[0].since = clock_time;
    return add_flight(&flight);
}

static void close_waits(const Event *event) {
    FOR_EACH_FLIGHT (flight) {
        if (flight->awaited == event)
            flight->awaited = NULL;
    }
}

static void trace_signal(const Stream *stream, Event *event, uint64_t since) {
    Milestone milestone = {stream->id, since, clock_time};
    if (event->history.is_awaited)
        close_waits(event);
    if (event->history.is_awaited)
        forget(milestone);
    /* An event that was never reset lets its waiters pass before this signal. */
    if (!event->history.is_signalled)
        event->history = (EventHistory){.milestone = milestone, .is_signalled = true};
}

static ze_result_t check_idle(const Recording *recording, const char *action) {
    FOR_EACH_FLIGHT (flight) {
        REQUIRE_IF_STRICT(flight->recording != recording, HANDLE_OBJECT_IN_USE,
                          "a list cannot be %s while it is in flight; wait for it first", action);
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t trace(Stream *stream, const Recording *recording, const Buffer *commands) {
    bool follows_access = false;
    FOR_EACH_COMMAND (command, commands) {
        /* An operation, its accesses and its signal share one time. */
        if (!follows_access && command->kind != COMMAND_SIGNAL)
            clock_time++;
        follows_access = command->kind == COMMAND_ACCESS;
        if (command->kind == COMMAND_ACCESS) {
            TRY(trace_access(stream, recording, commands, command));
        } else if (command->kind == COMMAND_BARRIER) {
            follow(stream, (Milestone){stream->id, 0, clock_time});
        } else if (command->kind == COMMAND_WAIT) {
            TRY(trace_wait(stream, recording, command->event));
        } else if (command->kind == COMMAND_SIGNAL) {
            trace_signal(stream, command->event, command->is_alone ? 0 : clock_time);
        } else if (command->kind == COMMAND_RESET) {
            command->event->history = (EventHistory){0};
        } else if (command->kind == COMMAND_RUN) {
            TRY(check_idle(command->run.recording, "executed again"));
            TRY(trace(stream, command->run.recording, &command->run.recording->commands));
        }
    }
    return ZE_RESULT_SUCCESS;
}

static void copy_histories(const Buffer *commands, bool restore) {
    FOR_EACH_COMMAND (command, commands) {
        if (command->kind == COMMAND_RUN)
            copy_histories(&command->run.recording->commands, restore);
        else if (command_has_event(command) && restore)
            command->event->history = command->event->saved_history;
        else if (command_has_event(command))
            command->event->saved_history = command->event->history;
    }
}

ze_result_t strict_submit(Stream *stream, const Buffer *commands) {
    Buffer spare = {0};
    pthread_mutex_lock(&lock);
    bool was_behind_open_wait = stream->is_behind_open_wait;
    buffer_append(&spare, flights.data, flights.size);
    copy_histories(commands, false);
    ze_result_t result = spare.failed ? OUT_OF_MEMORY() : trace(stream, NULL, commands);
    if (result != ZE_RESULT_SUCCESS && !spare.failed) { /* refused work leaves no trace */
        Buffer refused = flights;
        flights = spare;
        spare = refused;
        copy_histories(commands, true);
        stream->is_behind_open_wait = was_behind_open_wait;
    }
    pthread_mutex_unlock(&lock);
    buffer_free(&spare);
    return result;
}

Milestone strict_milestone(const Stream *stream) {
    pthread_mutex_lock(&lock);
    Milestone milestone = {stream->id, 0, clock_time};
    pthread_mutex_unlock(&lock);
    return milestone;
}

void strict_milestone_seen(Stream *stream, Milestone milestone) {
    pthread_mutex_lock(&lock);
    forget(milestone);
    stream->is_behind_open_wait = false;
    FOR_EACH_FLIGHT (flight) {
        stream->is_behind_open_wait |= flight->stream == stream->id && flight->is_behind_open_wait;
    }
    pthread_mutex_unlock(&lock);
}

static ze_result_t check_host_scope(const Event *event) {
    FOR_EACH_FLIGHT (flight) {
        bool is_for_host = flight->access.is_write && flight->access.is_host_visible &&
                           is_complete_at(flight, event->history.milestone);
        REQUIRE_IF_STRICT(!is_for_host || event->signal_scope & ZE_EVENT_SCOPE_FLAG_HOST,
                          INVALID_SYNCHRONIZATION_OBJECT,
                          "the host waits for a %s that writes host memory, but the event's "
                          "signal scope lacks HOST",
                          flight->name);
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t strict_event_seen(Event *event) {
    pthread_mutex_lock(&lock);
    ze_result_t result = check_host_scope(event);
    if (result == ZE_RESULT_SUCCESS)
        forget(event->history.milestone);
    pthread_mutex_unlock(&lock);
    return result;
}

void strict_set_event(Event *event, bool is_signalled) {
    pthread_mutex_lock(&lock);
    bool is_awaited = event->history.is_awaited && !is_signalled;
    if (is_signalled)
        close_waits(event);
    event->history = (EventHistory){.is_signalled = is_signalled, .is_awaited = is_awaited};
    pthread_mutex_unlock(&lock);
}

static ze_memory_type_t type_at(const List *list, const void *pointer) {
    Allocation found;
    return context_find(list->context, pointer, &found) ? found.type : ZE_MEMORY_TYPE_UNKNOWN;
}

static bool is_copied_by_host(const List *list, const Copy *copy) {
    ze_memory_type_t dst = type_at(list, copy->dst.start), src = type_at(list, copy->src.start);
    return list->stream && copy->dst.width <= ARC_LARGEST_HOST_COPY &&
           (dst == ZE_MEMORY_TYPE_UNKNOWN || src == ZE_MEMORY_TYPE_UNKNOWN) &&
           (dst == ZE_MEMORY_TYPE_DEVICE || src == ZE_MEMORY_TYPE_DEVICE);
}

ze_result_t strict_check_copy_returns(List *list, const Copy *copy, uint32_t wait_count,
                                      Event **waits) {
    bool would_hang = false;
    if (!is_copied_by_host(list, copy))
        return ZE_RESULT_SUCCESS;
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; waits && i < wait_count; i++)
        would_hang |= waits[i] && !waits[i]->history.is_signalled;
    FOR_EACH_FLIGHT (flight) {
        would_hang |= flight->stream == list->stream->id && flight->awaited;
    }
    pthread_mutex_unlock(&lock);
    REQUIRE_IF_STRICT(!would_hang, INVALID_SYNCHRONIZATION_OBJECT,
                      "Intel's driver makes this copy of ordinary host memory inside the call, and "
                      "would wait there for an event that nothing has signalled; copy a region");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t check_unused(const Allocation *allocation) {
    FOR_EACH_FLIGHT (flight) {
        REQUIRE_IF_STRICT(flight->access.allocation != allocation->id, HANDLE_OBJECT_IN_USE,
                          "memory cannot be freed while a %s that %s it is in flight", flight->name,
                          verb(&flight->access));
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t strict_check_free(const Allocation *allocation) {
    pthread_mutex_lock(&lock);
    ze_result_t result = check_unused(allocation);
    pthread_mutex_unlock(&lock);
    return result;
}

static ze_result_t check_stream_idle(const Stream *stream, const char *action) {
    FOR_EACH_FLIGHT (flight) {
        REQUIRE_IF_STRICT(flight->stream != stream->id, HANDLE_OBJECT_IN_USE,
                          "an immediate list cannot be %s while its commands are in flight",
                          action);
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t strict_check_list_is_idle(const List *list, const char *action) {
    pthread_mutex_lock(&lock);
    ze_result_t result = list->stream ? check_stream_idle(list->stream, action)
                                      : check_idle(list->recording, action);
    pthread_mutex_unlock(&lock);
    return result;
}

ze_result_t strict_check_memory_is_live(const List *list) {
    FOR_EACH_COMMAND (command, &list->recording->commands) {
        if (command->kind != COMMAND_ACCESS || !command->access.allocation)
            continue;
        Allocation allocation;
        context_find(list->context, command->access.region.start, &allocation);
        REQUIRE_IF_STRICT(allocation.id == command->access.allocation, INVALID_ARGUMENT,
                          "the list uses memory that has been freed");
    }
    return ZE_RESULT_SUCCESS;
}
