#include "timing.h"

#include <stdlib.h>

#include "devices.h"
#include "events.h"

/* An immediate list's times are read in batches of this many, just after a later submission. */
enum { BATCH = 16, POLL_NS = 1000000 };
/* How long to wait without progress, since work may wait for what the program has yet to do. */
#define STALL_NS 2000000000u

typedef struct List List;

/* The events that time one command. A command signals one event only. If that is the program's,
 * two barriers enclose the command, of which the one before it signals `first`. */
typedef struct Probe {
    List *list;
    ze_event_handle_t first, last;
    Work work;
    bool is_void; /* the barriers enclose nothing, as the command was refused */
    struct Probe *next_in_list, *next_pending;
    /* Of the run whose times have not been read: */
    uint32_t thread;
    uint64_t submit_ns;
    Anchor anchor;
} Probe;

/* A queue or an immediate list, with the probes that it is yet to run, in order. */
typedef struct Track {
    const void *handle;
    ze_context_handle_t context;
    ze_device_handle_t device;
    bool is_immediate;
    uint32_t row;
    Probe *head, *tail;
    struct Track *next_busy;
} Track;

struct List {
    Track own; /* only an immediate list submits to it */
    ListKind kind;
    bool is_capturing;
    bool is_spoiled; /* a run could not be timed, so none is until the list is reset */
    Supply *supply;
    uint64_t commands;
    /* Of a recorded list, whose probes serve all its runs: */
    Probe *head, *tail;
    Track *running_on; /* until the times of a run have all been read */
};

static Track *busy; /* those with pending probes */
/* No command has been timed since a wait was in vain, so the next one is short. */
static bool is_stalled;
static unsigned waiters; /* threads that wait for an event of ours without the lock */

void timing_after_fork(void) {
    busy = NULL;
    is_stalled = false;
    waiters = 0;
}

static void discard(Probe *probe) {
    return_event(probe->list->supply, probe->first);
    return_event(probe->list->supply, probe->last);
    free(probe);
}

static uint32_t track_row(Track *track) {
    if (!track->row && (track->row = reserve_rows(LOG_DEFINITIONS, 1))) {
        Row *row = row_at(track->row);
        row->owner = device_row(track->device);
        row->queue.is_immediate = track->is_immediate;
        commit_row(row, ROW_QUEUE);
    }
    return track->row;
}

static void write_command(Track *track, const Probe *probe, uint64_t start, uint64_t end) {
    uint32_t number = reserve_rows(LOG_COMMANDS, 2);
    if (!number)
        return;
    Row *row = row_at(number), *work = row_at(number + 1);
    work->work = probe->work;
    commit_row(work, ROW_WORK);
    row->thread = probe->thread;
    row->owner = track_row(track);
    row->command.submit_ns = probe->submit_ns;
    row->command.read_ns = now_ns();
    row->command.anchor = probe->anchor;
    row->command.start_ticks = start;
    row->command.end_ticks = end;
    commit_row(row, ROW_COMMAND);
}

/* Asked for the times of an unfinished command of an in-order list, Intel's driver waits. */
static ze_result_t read_event(ze_event_handle_t event, ze_kernel_timestamp_result_t *times) {
    ze_result_t result = ze.zeEventQueryStatus(event);
    if (result == ZE_RESULT_SUCCESS && ze.zeEventQueryKernelTimestamp(event, times))
        return ZE_RESULT_ERROR_UNKNOWN;
    return result;
}

static ze_result_t read_probe(Track *track, const Probe *probe) {
    ze_kernel_timestamp_result_t first = {0}, last = {0};
    ze_result_t result = read_event(probe->last, &last);
    if (result == ZE_RESULT_SUCCESS && probe->first)
        result = read_event(probe->first, &first);
    uint64_t start = probe->first ? first.global.kernelEnd : last.global.kernelStart;
    if (result == ZE_RESULT_SUCCESS && !probe->is_void)
        write_command(track, probe, start, last.global.kernelEnd);
    return result;
}

static void push(Track *track, Probe *probe, const Call *call, Anchor anchor) {
    probe->thread = call->thread;
    probe->submit_ns = call->start_ns;
    probe->anchor = anchor;
    probe->next_pending = NULL;
    if (track->head) {
        track->tail->next_pending = probe;
    } else {
        track->head = probe;
        track->next_busy = busy;
        busy = track;
    }
    track->tail = probe;
}

static void note_idle(Track *track) {
    Track **link = &busy;
    while (*link != track)
        link = &(*link)->next_busy;
    *link = track->next_busy;
}

/* Stops waiting for the probes of `list`, or all if that is null. They stay untimed. */
static void give_up(Track *track, const List *list) {
    if (!track || !track->head)
        return;
    for (Probe **link = &track->head, *probe; (probe = *link);) {
        if (list && probe->list != list) {
            track->tail = probe;
            link = &probe->next_pending;
            continue;
        }
        *link = probe->next_pending;
        probe->list->running_on = NULL;
        probe->list->is_spoiled = true;
        if (probe->list->kind == LIST_IMMEDIATE)
            free(probe); /* but not its events, which the device may yet signal */
    }
    if (!track->head)
        note_idle(track);
}

/* Records the commands that have ended, and says whether the track has moved on. */
static bool collect(Track *track) {
    bool has_moved = false;
    for (Probe *probe; (probe = track->head); has_moved = true) {
        List *list = probe->list;
        ze_result_t result = read_probe(track, probe);
        if (result == ZE_RESULT_NOT_READY)
            break;
        if (result != ZE_RESULT_SUCCESS) {
            give_up(track, list);
            continue;
        }
        is_stalled = false;
        if (!(track->head = probe->next_pending))
            note_idle(track);
        if (list->kind == LIST_IMMEDIATE) {
            discard(probe);
            continue;
        }
        if (ze.zeEventHostReset(probe->last) || (probe->first && ze.zeEventHostReset(probe->first)))
            list->is_spoiled = true;
        if (probe == list->tail)
            list->running_on = NULL;
    }
    return has_moved;
}

/* Waits until `*track` is null or idle, or has stalled. Other threads may change it meanwhile. */
static void await(Track *const *track) {
    uint64_t moved_ns = now_ns();
    while (*track && (*track)->head) {
        if (collect(*track)) {
            moved_ns = now_ns();
            continue;
        }
        if (now_ns() - moved_ns > (is_stalled ? POLL_NS : STALL_NS)) {
            is_stalled = true;
            return;
        }
        ze_event_handle_t event = (*track)->head->last;
        waiters++;
        unlock();
        ze.zeEventHostSynchronize(event, POLL_NS);
        lock();
        waiters--;
    }
}

static void finish_track(Track *track) {
    await(&track);
    give_up(track, NULL);
}

/* The program may have seen the list's last command end, while a barrier of ours is yet to run. */
static void finish_list(List *list) {
    if (!list)
        return;
    finish_track(&list->own);
    await(&list->running_on);
    give_up(list->running_on, list);
}

void collect_all(void) {
    lock();
    for (Track *track = busy, *next; track; track = next) {
        next = track->next_busy;
        collect(track);
    }
    unlock();
}

void thread_ends(bool is_main) {
    collect_all();
    lock();
    if (is_main) {
        await(&busy);
        while (busy)
            if (!collect(busy))
                give_up(busy, NULL);
    }
    /* Its destructors may destroy a context, which must then hold nothing of ours. */
    if (!waiters)
        empty_idle_supplies();
    unlock();
}

void queue_created(ze_command_queue_handle_t queue, ze_context_handle_t context,
                   ze_device_handle_t device) {
    lock();
    Track *track = add_object(QUEUES, queue, sizeof *track);
    if (track)
        *track = (Track){.handle = queue, .context = context, .device = device};
    unlock();
}

void list_created(ze_command_list_handle_t handle, ze_context_handle_t context,
                  ze_device_handle_t device, ListKind kind) {
    lock();
    List *list = add_object(LISTS, handle, sizeof *list);
    if (list) {
        list->own =
            (Track){.handle = handle, .context = context, .device = device, .is_immediate = true};
        list->kind = kind;
        list->supply = kind == LIST_UNTOUCHED ? NULL : hold_supply(context);
    }
    unlock();
}

static List *list_of(ze_command_list_handle_t handle) {
    lock();
    List *list = find_object(LISTS, handle);
    unlock();
    return list;
}

void set_capturing(ze_command_list_handle_t handle, bool is_capturing) {
    List *list = list_of(handle);
    if (list)
        list->is_capturing = is_capturing;
}

ze_context_handle_t context_of(ze_command_list_handle_t handle) {
    List *list = list_of(handle);
    return list ? list->own.context : NULL;
}

static Probe *new_probe(List *list, Work work, bool has_barriers) {
    Probe *probe = list && !list->is_capturing && !list->is_spoiled ? malloc(sizeof *probe) : NULL;
    if (!probe)
        return NULL;
    *probe = (Probe){.list = list, .work = work, .last = take_event(list->supply)};
    if (probe->last && (!has_barriers || (probe->first = take_event(list->supply))))
        return probe;
    discard(probe);
    return NULL;
}

void before_command(Call *call, ze_command_list_handle_t handle, Work work,
                    ze_event_handle_t *signal, uint32_t wait_count, ze_event_handle_t *waits) {
    lock();
    Probe *probe = new_probe(find_object(LISTS, handle), work, *signal != NULL);
    if (probe && probe->list->kind == LIST_IMMEDIATE)
        probe->anchor = device_anchor(probe->list->own.device);
    unlock();
    if (probe && !probe->first) {
        *signal = probe->last;
    } else if (probe && ze.zeCommandListAppendBarrier(handle, probe->first, wait_count, waits)) {
        lock();
        discard(probe);
        unlock();
        return;
    }
    call->kept = probe;
}

static void keep(List *list, Probe *probe, const Call *call) {
    if (list->kind == LIST_IMMEDIATE) {
        push(&list->own, probe, call, probe->anchor);
        if (list->commands % BATCH == 0)
            collect(&list->own);
    } else {
        *(list->head ? &list->tail->next_in_list : &list->head) = probe;
        list->tail = probe;
    }
}

void after_command(Call *call, ze_command_list_handle_t handle, bool succeeded) {
    Probe *probe = call->kept;
    if (probe && probe->first && ze.zeCommandListAppendBarrier(handle, probe->last, 0, NULL)) {
        free(probe); /* but not its events, as the list has the first */
        probe = NULL;
    }
    lock();
    List *list = probe ? probe->list : find_object(LISTS, handle);
    if (list && succeeded && !list->is_capturing) {
        list->commands++;
        if (list->kind == LIST_IMMEDIATE)
            header->submitted++;
    }
    if (probe && (succeeded || probe->first)) {
        probe->is_void = !succeeded;
        keep(list, probe, call);
    } else if (probe) {
        discard(probe);
    }
    unlock();
}

void before_execution(uint32_t count, const ze_command_list_handle_t *lists) {
    lock();
    for (uint32_t i = 0; lists && i < count; i++) {
        List *list = find_object(LISTS, lists[i]);
        if (list && list->kind == LIST_RECORDED) {
            finish_list(list);
            device_anchor(list->own.device);
        }
    }
    unlock();
}

void after_execution(const Call *call, Table table, const void *target, uint32_t count,
                     const ze_command_list_handle_t *lists) {
    lock();
    Track *track = find_object(table, target);
    bool is_captured = track && table == LISTS && ((List *)track)->is_capturing;
    for (uint32_t i = 0; lists && i < count; i++) {
        List *list = find_object(LISTS, lists[i]);
        if (!list || list->kind == LIST_IMMEDIATE)
            continue;
        if (!is_captured)
            header->submitted += list->commands;
        give_up(list->running_on, list); /* it is in this call twice, or in another thread's too */
        list->is_spoiled |= !track || is_captured;
        if (list->is_spoiled || !list->head)
            continue;
        Anchor anchor = device_anchor(track->device);
        list->running_on = track;
        for (Probe *probe = list->head; probe; probe = probe->next_in_list)
            push(track, probe, call, anchor);
    }
    unlock();
}

static void clear(List *list) {
    for (Probe *probe; (probe = list->head);) {
        list->head = probe->next_in_list;
        discard(probe);
    }
    list->commands = 0;
    list->is_spoiled = false;
}

void before_list_reset(ze_command_list_handle_t handle) {
    lock();
    finish_list(find_object(LISTS, handle));
    unlock();
}

void after_list_reset(ze_command_list_handle_t handle) {
    lock();
    List *list = find_object(LISTS, handle);
    if (list)
        clear(list);
    unlock();
}

void before_list_destroy(Call *call, ze_command_list_handle_t handle) {
    lock();
    finish_list(call->kept = remove_object(LISTS, handle));
    unlock();
}

void after_list_destroy(Call *call, bool succeeded) {
    List *list = call->kept;
    lock();
    if (list && succeeded) {
        clear(list);
        release_supply(list->supply);
    }
    unlock();
    end_object(LISTS, list, succeeded);
}

void before_queue_destroy(Call *call, ze_command_queue_handle_t queue) {
    lock();
    finish_track(call->kept = remove_object(QUEUES, queue));
    unlock();
}

static Track *busy_in(ze_context_handle_t context) {
    Track *track = busy;
    while (track && track->context != context)
        track = track->next_busy;
    return track;
}

void before_context_destroy(ze_context_handle_t context) {
    lock();
    for (Track *track; (track = busy_in(context));)
        finish_track(track);
    close_supply(context);
    unlock();
}
