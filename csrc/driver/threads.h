/* The driver's own threads, and waiting for them. */
#ifndef DNNL_LZ_DRIVER_THREADS_H
#define DNNL_LZ_DRIVER_THREADS_H

#include <pthread.h>

#include "support.h"

/* Starts a thread that takes none of the program's asynchronous signals. */
bool start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Raises the stack of the threads that the process starts from now on, if kernels would overflow
 * it. */
void make_room_on_stacks(void);

/* Whether this thread's stack has room for any kernel. */
bool has_room_on_stack(void);

/* Announces changes of state. A waiter reads the bell, checks its condition, then waits for the
 * bell to differ from what it read. Ringing costs no system call while nobody sleeps. */
typedef struct {
    atomic_uint rings;
    atomic_uint sleepers;
} Bell;

static inline unsigned bell_read(Bell *bell) {
    return atomic_load(&bell->rings);
}

void bell_ring(Bell *bell);

/* Rings `bell` before this thread next waits for any, unless bell_take_back comes first. */
void bell_ring_later(Bell *bell);

/* The bell that is still to be rung, or NULL. That is now up to the caller. */
Bell *bell_take_back(void);

/* May return early; false once `deadline` has passed. */
bool bell_wait(Bell *bell, unsigned seen, uint64_t deadline);

#endif
