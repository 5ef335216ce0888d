/* Issues commands to a simulated device with a queue of its own, like a CUDA stream.
 *
 *   time_commands SCRIPT [borrowed]
 *
 * In the script, a letter from a to c is a kernel that signals that event, `k` is a kernel that
 * signals none, and `.` is a pause in which the queue runs dry. A kernel takes 100 ticks and a
 * pause 1000. It prints each event's start and end, then how many markers were recorded. */
#include <stdio.h>
#include <stdlib.h>

#include "driver/backend.h"

#define EVENTS 3

static long host_time, queue_end, recorded;

static ze_result_t create(Device *device, bool is_timed, void **marker) {
    *marker = calloc(1, sizeof(long));
    return ZE_RESULT_SUCCESS;
}

static void destroy(Device *device, void *marker) {
    free(marker);
}

static ze_result_t record(Stream *stream, void *marker) {
    *(long *)marker = queue_end;
    recorded++;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t query(Device *device, void *marker) {
    return *(long *)marker <= host_time ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}

static ze_result_t launch(Stream *stream, const Launch *launch, const char *arguments) {
    queue_end += 100;
    return ZE_RESULT_SUCCESS;
}

static void issue(Stream *stream, CommandKind kind, Event *event) {
    Command command = {.kind = kind, .event = event};
    if (issue_command(stream, &command, true) != ZE_RESULT_SUCCESS)
        abort();
}

static void run_script(Stream *stream, Event **events, const char *script) {
    for (; *script; script++) {
        if (*script == '.') {
            host_time = queue_end += 1000;
        } else if (*script == 'k') {
            issue(stream, COMMAND_LAUNCH, NULL);
        } else {
            Event *event = events[*script - 'a'];
            event_reset(event);
            issue(stream, COMMAND_START, event);
            issue(stream, COMMAND_LAUNCH, NULL);
            issue(stream, COMMAND_SIGNAL, event);
        }
    }
}

int main(int count, char **arguments) {
    static const Offload offload = {.marker_create = create,
                                    .marker_destroy = destroy,
                                    .marker_record = record,
                                    .marker_query = query};
    static const Backend backend = {.launch = launch, .offload = &offload};
    static Driver driver = {.device_count = 1};
    static Context context = {.references = 1, .driver = &driver};
    static Device device = {.backend = &backend};
    Stream stream = {.device = &device, .is_borrowed = count > 2};
    Event *events[EVENTS];
    for (int i = 0; i < EVENTS; i++) {
        TRY(event_create(&context, &events[i]));
        events[i]->is_timed = true;
        TRY(event_prepare(events[i], &device));
    }
    run_script(&stream, events, arguments[1]);
    for (int i = 0; i < EVENTS; i++) {
        Markers times = events[i]->latest;
        if (times.end)
            printf("%ld-%ld ", *(long *)times.start->native, *(long *)times.end->native);
        event_release(events[i]);
    }
    printf("%ld", recorded);
    marker_release(stream.tail);
    return 0;
}
