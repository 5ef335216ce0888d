/* Each thread gets a run of neighbouring pieces, the same in one job after another, so that it
 * finds them in its cache. Whoever is done takes from the far end of another's run. So a job ends
 * without the threads that are still asleep, or have lost their core. */
#include "team.h"

#include <sched.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "cores.h"
#include "threads.h"

#define MAX_THREADS 1024u
#define PIECES_PER_THREAD 32u
/* Two lines, which CPUs fetch in pairs. */
#define APART _Alignas(128)
/* A thread keeps its core for this long without work, then offers it, and then sleeps. */
#define KEEP_NS 10000
#define OFFER_NS 200000

/* All that decides who may take a piece is in one word, so a thread that is late takes a piece of
 * the present job or none. It reads the job only while it holds a piece. */
typedef struct {
    _Alignas(8) uint16_t next;
    uint16_t end;
    uint16_t threads;
    uint16_t is_for_lent;
} Run;
_Static_assert(MAX_THREADS *PIECES_PER_THREAD <= UINT16_MAX, "a Run holds any piece's number");

static struct {
    APART Bell offered;
    atomic_uint threads, runs; /* of the latest job */
    RangeWork work;
    const void *argument;
    uint64_t count;
    unsigned pieces;
    APART atomic_uint unfinished;
    Bell done;
    APART atomic_uint tickets, serving;
    Bell turn;
    Bell enlarged;    /* for the threads past a job's limit, which must not spin */
    unsigned started; /* of the driver's own threads */
    struct {
        APART _Atomic Run run;
    } slots[MAX_THREADS];
} team;

static unsigned most_threads;
static cpu_set_t cores;
static _Thread_local const dnnl_lz_threads_t *lent;
static atomic_bool has_met_small_stack;

static void find_cores(void) {
    most_threads = MAX(MIN(usable_cores(), MAX_THREADS), 1);
    sched_getaffinity(0, sizeof cores, &cores);
}

void team_take_cores(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_cores);
}

bool team_borrow(const dnnl_lz_threads_t *threads) {
    bool suit = threads && !has_met_small_stack && has_room_on_stack(KERNEL_STACK_BYTES);
    lent = suit ? threads : NULL;
    return suit;
}

/* A framework may have set its threads to flush small values, or to round another way. */
static void work_in_default_mode(RangeWork work, const void *argument, uint64_t begin,
                                 uint64_t end) {
#ifdef __SSE2__
    enum { DEFAULT_MODE = _MM_MASK_MASK };
    unsigned own = _mm_getcsr();
    if ((own & ~_MM_EXCEPT_MASK) != DEFAULT_MODE) {
        _mm_setcsr(DEFAULT_MODE);
        work(argument, begin, end);
        _mm_setcsr(own);
        return;
    }
#endif
    work(argument, begin, end);
}

static void relax(void) {
#ifdef __SSE2__
    _mm_pause();
#endif
}

static void await_ring(Bell *bell, unsigned seen) {
    for (uint64_t start = now_ns(), waited = 0; waited < OFFER_NS; waited = now_ns() - start) {
        for (int i = 0; i < 16; i++, relax())
            if (bell_read(bell) != seen)
                return;
        if (waited > KEEP_NS)
            sched_yield();
    }
    bell_wait(bell, seen, NO_DEADLINE);
}

static uint64_t start_of(unsigned piece) {
    return team.count / team.pieces * piece + team.count % team.pieces * piece / team.pieces;
}

static void work_through(unsigned slot, unsigned member, bool is_lent) {
    _Atomic Run *shared = &team.slots[slot].run;
    unsigned done = 0;
    for (Run run = atomic_load(shared);
         run.next < run.end && member < run.threads && run.is_for_lent == is_lent;) {
        Run rest = run;
        unsigned piece = slot == member ? rest.next++ : --rest.end;
        if (!atomic_compare_exchange_weak(shared, &run, rest))
            continue;
        work_in_default_mode(team.work, team.argument, start_of(piece), start_of(piece + 1));
        done++;
        run = rest;
    }
    if (done && atomic_fetch_sub(&team.unfinished, done) == done)
        bell_ring(&team.done);
}

static void take_part(unsigned member, bool is_lent) {
    unsigned runs = team.runs;
    for (unsigned i = 0; i < runs && member < runs; i++)
        work_through((member + i) % runs, member, is_lent);
}

static void *run_member(void *number) {
    /* The mask stays empty on a machine with more cores than it holds. */
    if (CPU_COUNT(&cores))
        sched_setaffinity(0, sizeof cores, &cores);
    for (unsigned member = (unsigned)(uintptr_t)number;;) {
        unsigned enlarged = bell_read(&team.enlarged), offered = bell_read(&team.offered);
        if (member >= team.threads) {
            bell_wait(&team.enlarged, enlarged, NO_DEADLINE);
            continue;
        }
        take_part(member, false);
        await_ring(&team.offered, offered);
    }
    return NULL;
}

static void run_lent_member(void *threads) {
    if (has_room_on_stack(DIRECT_STACK_BYTES))
        take_part((unsigned)((const dnnl_lz_threads_t *)threads)->number(), true);
    else
        has_met_small_stack = true;
}

static void start_members(unsigned threads) {
    pthread_t thread;
    while (team.started + 1 < threads &&
           start_thread(&thread, "ze-team", run_member, (void *)(uintptr_t)(team.started + 1))) {
        pthread_detach(thread);
        team.started++;
    }
}

static void run_job(uint64_t count, unsigned threads, RangeWork work, const void *argument) {
    unsigned runs = (unsigned)MIN(count, threads);
    unsigned pieces = (unsigned)MIN(count, runs * PIECES_PER_THREAD);
    bool is_larger = threads > team.threads;
    team.work = work;
    team.argument = argument;
    team.count = count;
    team.pieces = pieces;
    atomic_store_explicit(&team.unfinished, pieces, memory_order_relaxed);
    atomic_store_explicit(&team.runs, runs, memory_order_relaxed);
    for (unsigned i = 0; i < runs; i++) {
        Run run = {(uint16_t)(pieces * i / runs), (uint16_t)(pieces * (i + 1) / runs),
                   (uint16_t)runs, lent != NULL};
        atomic_store_explicit(&team.slots[i].run, run, memory_order_release);
    }
    if (lent && runs > 1) {
        /* The framework's whole team, as libgomp ends the threads that one lacks. */
        lent->parallel(run_lent_member, (void *)lent, 0, 0);
    } else if (runs > 1) {
        atomic_store_explicit(&team.threads, threads, memory_order_relaxed);
        bell_ring(&team.offered);
        if (is_larger)
            bell_ring(&team.enlarged);
        start_members(threads);
    }
    if (team.unfinished)
        take_part(0, lent != NULL);
    for (unsigned seen = bell_read(&team.done); team.unfinished; seen = bell_read(&team.done))
        await_ring(&team.done, seen);
}

void parallel_for(uint64_t count, unsigned threads, RangeWork work, const void *argument) {
    team_take_cores();
    /* Callers that need no others work side by side, unless the process has only one core. */
    if (!count || ((count == 1 || threads == 1) && most_threads > 1)) {
        work_in_default_mode(work, argument, 0, count);
        return;
    }
    unsigned ticket = team.tickets++;
    for (unsigned seen = bell_read(&team.turn); team.serving != ticket;
         seen = bell_read(&team.turn))
        bell_wait(&team.turn, seen, NO_DEADLINE);
    run_job(count, threads ? MIN(threads, most_threads) : most_threads, work, argument);
    team.serving++;
    bell_ring(&team.turn);
}
