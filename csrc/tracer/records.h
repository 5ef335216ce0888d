/* The record file, which all processes of a program map, so that it outlasts any of them.
 *
 * dnnl_lz/profiler/_record_file.py creates it, names it in DNNL_LZ_TRACE_FILE and reads it. After
 * the header come rows of one size, which refer to each other by number; 0 stands for none. */
#ifndef DNNL_LZ_TRACER_RECORDS_H
#define DNNL_LZ_TRACER_RECORDS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define FILE_MAGIC 0x31637274207a6c64 /* "dlz trc1" */

/* Each log has a limit of its own. Definitions are what the items of the others refer to. */
typedef enum { LOG_COMMANDS, LOG_CALLS, LOG_ALLOCATIONS, LOG_DEFINITIONS, LOG_COUNT } Log;

typedef struct {
    uint64_t magic;
    uint64_t limits[LOG_COUNT];
    _Atomic uint64_t offered[LOG_COUNT]; /* items, including those that found no room */
    _Atomic uint64_t next_row;
    _Atomic uint64_t submitted;  /* commands, whether or not they came to be timed */
    _Atomic uint64_t unattached; /* processes whose loader had no usable tracing layer */
    uint64_t unused[4];
} Header;

typedef enum {
    ROW_UNWRITTEN,
    ROW_TEXT,       /* goes on in the next row until it has a null byte */
    ROW_THREAD,     /* name: its program's; owner: its process */
    ROW_DEVICE,     /* name */
    ROW_QUEUE,      /* owner: the device */
    ROW_CALL,       /* name: the function's */
    ROW_ALLOCATION, /* owner: the process; name: its program's, a new row after each exec */
    ROW_COMMAND,    /* owner: the queue. The next row is its ROW_WORK. */
    ROW_WORK,
} RowKind;

typedef enum { WORK_KERNEL, WORK_COPY, WORK_FILL } WorkKind;

/* What a command does. Sizes that are not known are 0. */
typedef struct {
    uint32_t kind, name;
    uint64_t nbytes;
    uint32_t groups[3], group_size[3];
} Work;

/* One moment on CLOCK_MONOTONIC, as are all times here, and on a device's clock. */
typedef struct {
    uint64_t ns, ticks;
} Anchor;

typedef struct {
    _Atomic uint32_t kind;
    uint32_t thread, name, owner;
    union {
        char text[48];
        struct {
            uint64_t ticks_per_second, tick_bits;
            uint8_t uuid[16];
        } device;
        struct {
            uint64_t is_immediate;
        } queue;
        struct {
            uint64_t start_ns;
            _Atomic uint64_t end_ns; /* 0 until it returns */
            uint64_t result;
        } call;
        struct {
            uint64_t time_ns;
            int64_t change;
        } allocation;
        struct {
            uint64_t submit_ns, read_ns;
            Anchor anchor;
            uint64_t start_ticks, end_ticks;
        } command;
        Work work;
    };
} Row;

_Static_assert(sizeof(Row) == 64 && sizeof(Header) == 2 * sizeof(Row), "as the reader has them");

extern Header *header;

/* Maps the file. If that fails, nothing else here may be called. */
bool records_open(void);
void records_after_fork(void);

/* The first of `count` new rows for one item, or 0 if there is no room. */
uint32_t reserve_rows(Log log, uint32_t count);
Row *row_at(uint32_t number);

/* Comes last, so that a process that dies halfway leaves no half-written row. */
static inline void commit_row(Row *row, RowKind kind) {
    atomic_store_explicit(&row->kind, kind, memory_order_release);
}

/* The row of `text`, which is written once in a process. */
uint32_t text_row(const char *text);

#endif
