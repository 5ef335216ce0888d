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

/* A kernel's private memory is on the stack, and a matrix product has 1.4 MiB of it. The second is
 * enough for one that is called directly, with its local memory. */
#define KERNEL_STACK_BYTES (4u << 20)
#define DIRECT_STACK_BYTES (5u << 19)

bool has_room_on_stack(size_t bytes);

/* Announces changes of state. A waiter reads the bell, checks its condition, then waits for the
 * bell to differ from what it read. Ringing costs no system call while nobody sleeps. */
typedef struct {
    atomic_uint word; /* twice the rings, and in the same futex BELL_HAS_SLEEPERS */
} Bell;
#define BELL_HAS_SLEEPERS 1u

static inline unsigned bell_read(Bell *bell) {
    return atomic_load(&bell->word) & ~BELL_HAS_SLEEPERS;
}

void bell_ring(Bell *bell);

/* Rings `bell` before this thread next waits for any, unless bell_take_back comes first. */
void bell_ring_later(Bell *bell);

/* The bell that is still to be rung, or NULL. That is now up to the caller. */
Bell *bell_take_back(void);

/* May return early; false once `deadline` has passed. */
bool bell_wait(Bell *bell, unsigned seen, uint64_t deadline);

#endif
