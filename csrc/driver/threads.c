#include "threads.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* About what it costs to sleep and be woken. Any longer would take a core from the kernels. */
#define SPIN_NS 50000
/* A timed sleep ends up to this much late, so the last of a timeout is spent spinning. */
#define OVERSLEEP_NS 250000
/* A yield can lose the core for this long, which a shorter timeout cannot afford. */
#define TIME_SLICE_NS 10000000
#define LONGEST_SLEEP_NS 999999999u

bool start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}

/* The default follows `ulimit -s`, and is all that reaches the threads of a runtime such as PoCL.
 */
void make_room_on_stacks(void) {
    pthread_attr_t usual;
    size_t bytes;
    if (pthread_getattr_default_np(&usual) != 0)
        return;
    if (pthread_attr_getstacksize(&usual, &bytes) == 0 && bytes < KERNEL_STACK_BYTES &&
        pthread_attr_setstacksize(&usual, KERNEL_STACK_BYTES) == 0)
        pthread_setattr_default_np(&usual);
    pthread_attr_destroy(&usual);
}

bool has_room_on_stack(size_t bytes) {
    static _Thread_local char *bottom;
    static _Thread_local size_t size;
    pthread_attr_t own;
    if (!bottom && pthread_getattr_np(pthread_self(), &own) == 0) {
        pthread_attr_getstack(&own, (void **)&bottom, &size);
        pthread_attr_destroy(&own);
    }
    /* A coroutine may run on a stack of its own. */
    uintptr_t room = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)bottom;
    return room >= bytes && room < size;
}

void bell_ring(Bell *bell) {
    unsigned before = atomic_load_explicit(&bell->word, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&bell->word, &before, (before | BELL_HAS_SLEEPERS) + 1))
        continue;
    if (before & BELL_HAS_SLEEPERS)
        syscall(SYS_futex, &bell->word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static _Thread_local Bell *owed_bell;

Bell *bell_take_back(void) {
    Bell *bell = owed_bell;
    owed_bell = NULL;
    return bell;
}

void bell_ring_later(Bell *bell) {
    if (owed_bell && owed_bell != bell)
        bell_ring(owed_bell);
    owed_bell = bell;
}

bool bell_wait(Bell *bell, unsigned seen, uint64_t deadline) {
    bell_ring_later(NULL);
    uint64_t now = now_ns();
    uint64_t end_of_spin = MIN(now + SPIN_NS, deadline);
    if (now >= deadline)
        return false;
    for (; now < end_of_spin; now = now_ns()) {
        if (bell_read(bell) != seen)
            return true;
        if (now + TIME_SLICE_NS < deadline)
            sched_yield();
    }
    if (now + OVERSLEEP_NS < deadline) {
        uint64_t length = deadline - now - OVERSLEEP_NS;
        struct timespec limit = {.tv_nsec = (long)MIN(length, LONGEST_SLEEP_NS)};
        unsigned asleep = seen | BELL_HAS_SLEEPERS;
        atomic_compare_exchange_strong(&bell->word, &seen, asleep);
        syscall(SYS_futex, &bell->word, FUTEX_WAIT_PRIVATE, asleep,
                deadline == NO_DEADLINE ? NULL : &limit, NULL, 0);
    }
    return true;
}
