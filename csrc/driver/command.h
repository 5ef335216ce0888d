/* Commands, and the in-order streams that run them. */
#ifndef DNNL_LZ_DRIVER_COMMAND_H
#define DNNL_LZ_DRIVER_COMMAND_H

#include "driver.h"
#include "threads.h"

typedef enum {
    COMMAND_LAUNCH,
    COMMAND_INDIRECT_LAUNCH,
    COMMAND_COPY,
    COMMAND_FILL,
    COMMAND_TIMESTAMP,
    COMMAND_QUERY, /* writes an event's kernel timestamps to memory */
    COMMAND_WAIT,
    COMMAND_START, /* takes the first time of a kernel-timestamp event */
    COMMAND_SIGNAL,
    COMMAND_RESET,
    COMMAND_RUN,
    COMMAND_SITE,    /* see counter.c; it is never issued */
    COMMAND_BARRIER, /* this and the next are recorded for strict mode only, and do nothing */
    COMMAND_ACCESS,
} CommandKind;

/* `depth` slices of `height` rows of `width` bytes. */
typedef struct {
    char *start;
    size_t width, height, depth;
    size_t pitch, slice_pitch;
} Region;

static inline Region linear_region(const void *start, size_t size) {
    return (Region){(char *)start, size, 1, 1, size, size};
}

static inline char *region_row(const Region *region, size_t slice, size_t row) {
    return region->start + slice * region->slice_pitch + row * region->pitch;
}

static inline size_t region_span(const Region *region) {
    return (region->depth - 1) * region->slice_pitch + (region->height - 1) * region->pitch +
           region->width;
}

typedef struct {
    Function *function;
    uint32_t groups[3], group_size[3];
    uint32_t local_size; /* of all local arguments */
} Launch;

/* A few bytes that the driver's own code reads or writes when a command's turn comes. */
typedef struct {
    void *address;
    bool on_host;
} Operand;

typedef struct {
    Launch launch; /* without its groups */
    Operand groups;
    Operand
        count; /* if it has an address, the launch runs only where that holds more than `index` */
    uint32_t index;
} IndirectLaunch;

/* Refuses a launch with more groups or work-items than the device takes. */
ze_result_t launch_check_grid(const Launch *launch);

typedef struct {
    Region dst, src;
} Copy;

typedef struct {
    char *start;
    size_t size, pattern_size;
} Fill;

/* Memory that the next launch, copy, fill, timestamp or query touches. */
typedef struct {
    Region region;
    uint64_t allocation; /* its id; 0 for ordinary host memory */
    bool is_write, is_host_visible;
    bool is_foreign; /* it belongs to another context than the list's */
} Access;

/* Commands lie one after another in a Buffer. */
typedef struct {
    size_t size;
    CommandKind kind;
    bool on_host;  /* the driver's own code does the work */
    bool blocks;   /* issuing it waits for the device */
    bool is_alone; /* a signal that stands for all earlier commands, not just the last */
    union {
        Launch launch;
        IndirectLaunch indirect;
        Copy copy;
        Fill fill;
        Access access;
        Event *event;
        struct {
            Operand dst;
            Event *event; /* of a query */
        } times;
        struct {
            Event *handle, *event;
        } site;
        struct {
            Recording *recording;
            size_t offset; /* of the next command to issue */
        } run;
    };
    char payload[]; /* a launch's arguments, or a fill's pattern */
} Command;

static inline Command *command_at(const Buffer *commands, size_t offset) {
    return offset < commands->size ? (Command *)(commands->data + offset) : NULL;
}

static inline Command *command_after(const Buffer *commands, const Command *command) {
    return command_at(commands, (size_t)((const char *)command - commands->data) + command->size);
}

#define FOR_EACH_COMMAND(name, commands)                                                           \
    for (Command *name = command_at(commands, 0); name; name = command_after(commands, name))

/* An indirect launch begins with a Launch too. */
static inline bool command_has_launch(const Command *command) {
    return command->kind == COMMAND_LAUNCH || command->kind == COMMAND_INDIRECT_LAUNCH;
}

static inline bool command_has_event(const Command *command) {
    return command->kind >= COMMAND_WAIT && command->kind <= COMMAND_RESET;
}

static inline bool command_has_marker(const Command *command) {
    return command->kind == COMMAND_START || command->kind == COMMAND_SIGNAL;
}

/* Adds a zeroed command, or returns NULL. A command owns a reference to what it names. */
Command *command_add(Buffer *commands, CommandKind kind, size_t payload_size);
ze_result_t command_add_event(Buffer *commands, CommandKind kind, Event *event, bool is_alone);
/* Drops the commands from `offset` on. */
void commands_truncate(Buffer *commands, size_t offset);

/* Neighbouring commands that the back end submits as one. */
typedef struct {
    size_t begin, end;
    bool has_events;
    Buffer markers; /* a Marker pointer for each of its starts and signals */
    void *native;
} Batch;

/* The commands of a list. A run holds a reference, so the list may be reset once it seems done. */
struct Recording {
    atomic_uint references;
    Device *device;
    Buffer commands;
    bool has_sites; /* of counter-based events */
    atomic_uint runs;
    atomic_bool is_batched; /* publishes `batches` */
    Buffer batches;         /* of Batch */
};

Recording *recording_create(Device *device);
void recording_release(Recording *recording);
/* Counts a run. The second one builds batches, which cost too much for a list that runs once. */
void recording_note_run(Recording *recording);
const Batch *recording_batch_at(const Recording *recording, size_t offset);

enum { RANK_LOW, RANK_NORMAL, RANK_HIGH };

/* The work of a queue or an immediate list. The submitting thread issues what it can without
 * waiting; the rest, and all that follows until it is done, goes to the stream's own thread. */
struct Stream {
    Device *device;
    void *native;
    uint64_t id;
    uint32_t rank; /* its priority */
    bool is_synchronous;
    bool is_borrowed;         /* `native` is the caller's CUDA stream */
    bool is_behind_open_wait; /* guarded by the lock of strict.c */
    pthread_mutex_t lock;     /* guards `backlog`, `submitted` and `has_thread` */
    Buffer backlog;
    pthread_mutex_t issuing; /* held by whoever issues the backlog, which it moves to `taken` */
    Buffer taken;
    atomic_uint_fast64_t submitted; /* submissions handed to the thread */
    atomic_uint_fast64_t issued;    /* of those, how many it is done with */
    atomic_bool is_stalled;         /* the thread waits for an event */
    atomic_uint stalled_at; /* the count of event_bell at which it last found that event clear */
    atomic_bool is_closing;
    atomic_uint thread_limit; /* that of the latest submitter, or 0 */
    bool has_thread;
    pthread_t thread;
    Bell work, progress;
    Marker *tail; /* a timed marker that no work follows, or NULL; for whoever issues commands */
    Stream *previous, *next;
};

ze_result_t stream_create(Context *context, Device *device, const ze_command_queue_desc_t *desc,
                          Stream **out);
/* Waits for the work that can finish, and drops what waits for an event. */
void stream_destroy(Stream *stream);
/* Takes over the commands and leaves the buffer empty, also when it fails. */
ze_result_t stream_submit(Stream *stream, Buffer *commands);
ze_result_t stream_wait(Stream *stream, uint64_t timeout);
/* For its thread: lets the streams of higher priority go first, for a limited time. */
void stream_give_way(const Stream *stream);

/* Gives one command to the device. Unless `may_block`, answers NOT_READY where it would wait. */
ze_result_t issue_command(Stream *stream, Command *command, bool may_block);

/* Rung when any event leaves EVENT_CLEAR, a stream closes or a device is lost. */
extern Bell event_bell;

#endif
