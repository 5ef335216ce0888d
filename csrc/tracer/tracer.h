/* The tracer of `dnnl-lz profile`: a preloaded library that takes the callbacks of the loader's
 * tracing layer. The layer makes none for the calls that a callback makes. */
#ifndef DNNL_LZ_TRACER_H
#define DNNL_LZ_TRACER_H

#include <time.h>

#include "level_zero.h"
#include "records.h"

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* layer.c */

#define LOADER_FUNCTION(name, table, slot, parameters, arguments) ze_result_t(*name) parameters;
typedef struct {
    ZE_FUNCTIONS_1_4(LOADER_FUNCTION)
} Loader;
extern Loader ze;

/* The call that a thread is in. */
typedef struct {
    uint32_t thread;
    uint64_t start_ns, end_ns;
    void *kept; /* by the hook before the call, for the one after it */
} Call;

void attach(void *loader, void *layer);

/* hooks.c */

/* What is done for a function besides recording its calls. */
typedef struct {
    const char *name;
    void (*before)(void *arguments, Call *call);
    void (*after)(void *arguments, Call *call, bool succeeded);
} Hook;

const Hook *find_hook(const char *name);

/* objects.c: what is known of the program's handles. */

typedef enum { CONTEXTS, DEVICES, QUEUES, LISTS, KERNELS, ALLOCATIONS, TABLE_COUNT } Table;

/* One lock guards the tables and their objects. It is not held while a call may wait. */
void lock(void);
void unlock(void);
void objects_after_fork(void);

/* An object starts with its handle. These four need the lock. */
void *find_object(Table table, const void *handle);
void *add_object(Table table, const void *handle, size_t size); /* zeroed, or null */
void *remove_object(Table table, const void *handle);
void visit_objects(Table table, void (*visit)(void *object));

/* A handle leaves its table before the call that destroys it, since another thread may be given
 * the same one at once. After that call, this frees its object, if any, or puts it back. */
void end_object(Table table, void *object, bool is_destroyed);

#endif
