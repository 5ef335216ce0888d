"""Sharing the CPU's cores with a framework's OpenMP threads.

After each of the framework's operators those threads spin for milliseconds, on the cores that our
kernels need. So they run the kernels where the driver can use them. Otherwise they are given a job
that puts them to sleep until the kernels have ended.
"""

cimport cython
from libc.limits cimport INT_MAX
from libc.stdint cimport uintptr_t

import contextlib
import ctypes
import os

from dnnl_lz.ze.discovery import portable_driver_path

cdef extern from "<linux/futex.h>" nogil:
    enum:
        FUTEX_WAIT_PRIVATE
        FUTEX_WAKE_PRIVATE

cdef extern from "<sys/syscall.h>" nogil:
    enum:
        SYS_futex

cdef extern from "<unistd.h>" nogil:
    long syscall(long number, ...)

cdef extern from "<sched.h>" nogil:
    ctypedef struct cpu_set_t:
        pass
    int sched_getcpu()
    int sched_getaffinity(int thread, size_t size, cpu_set_t *cores)
    int sched_setaffinity(int thread, size_t size, const cpu_set_t *cores)
    void CPU_ZERO(cpu_set_t *cores)
    void CPU_SET(int core, cpu_set_t *cores)
    void CPU_CLR(int core, cpu_set_t *cores)

cdef extern from * nogil:
    enum:
        SEQUENTIAL "__ATOMIC_SEQ_CST"
    uint32_t load "__atomic_load_n"(uint32_t *word, int order)
    void store "__atomic_store_n"(uint32_t *word, uint32_t value, int order)

cdef enum:
    OMP_PAUSE_SOFT = 1


@cython.final
cdef class HostThreads:
    """HostThreads(library, count)

    `library` is the path of one that is linked to the framework's OpenMP runtime, if it has one.
    ``count()`` gives the threads that the calling thread's operators may use, or 0 for any.
    """

    def __cinit__(self, library, count):
        framework, driver = ctypes.CDLL(library), ctypes.CDLL(str(portable_driver_path()))
        self.framework, self.count = framework, count
        (<void **>&self.limit_threads)[0] = find(driver, "dnnlLzLimitThreads")
        (<void **>&self.hold_work)[0] = find(driver, "dnnlLzHoldWork")
        (<void **>&self.run_held_work)[0] = find(driver, "dnnlLzRunHeldWork")
        (<void **>&self.lend_threads)[0] = find(driver, "dnnlLzLendThreads")
        # libgomp's ABI, which LLVM's and Intel's runtimes have too.
        (<void **>&self.team.parallel)[0] = find(framework, "GOMP_parallel")
        (<void **>&self.team.number)[0] = find(framework, "omp_get_thread_num")
        (<void **>&self.start_team)[0] = find(framework, "GOMP_parallel_start")
        (<void **>&self.end_team)[0] = find(framework, "GOMP_parallel_end")
        (<void **>&self.pause)[0] = find(framework, "omp_pause_resource_all")

    @contextlib.contextmanager
    def unbound(self):
        """Give this thread all the team's cores for a while, for the threads that it starts.

        With OMP_PROC_BIND it has only one, to which the OpenCL runtime would then keep.
        """
        own, cores = os.sched_getaffinity(0), set()
        for place in range(getattr(self.framework, "omp_get_num_places", int)()):
            numbers = (ctypes.c_int * self.framework.omp_get_place_num_procs(place))()
            self.framework.omp_get_place_proc_ids(place, numbers)
            cores.update(numbers)
        os.sched_setaffinity(0, own | cores)
        try:
            yield
        finally:
            os.sched_setaffinity(0, own)

    def run(self, function, *arguments):
        """Call `function`, which starts kernels and waits for them."""
        cdef Rest rest
        self.begin(&rest, True, False)
        try:
            function(*arguments)
        finally:
            self.end(&rest)

    def _dismiss_team(self):
        """A forked child would wait for ever for the threads that libgomp remembers."""
        if self.pause:
            with nogil:
                self.pause(OMP_PAUSE_SOFT)

    cdef int begin(self, Rest *rest, bint is_long, bint is_held) except -1:
        """Only work that `is_held` for this thread can run on the framework's threads.

        Waking them from a sleep takes longer than work that is not `is_long` would gain.
        """
        cdef unsigned threads = self.count()
        cdef bint has_team = threads > 1 and self.team.parallel and self.start_team
        if has_team and not self.has_started_team:
            os.register_at_fork(before=self._dismiss_team)
            self.has_started_team = True
        cdef bint is_lent = has_team and is_held and self.lend_threads(&self.team)
        rest.has_ended = False
        rest.has_begun = has_team and is_long and not is_lent
        self.limit_threads(threads)
        if rest.has_begun:
            rest.callers_core = sched_getcpu()
            self.start_team(sleep, rest, threads)
        return 0

    cdef void end(self, Rest *rest) noexcept:
        self.limit_threads(0)
        self.lend_threads(NULL)
        if rest.has_begun:
            store(&rest.has_ended, True, SEQUENTIAL)
            with nogil:
                syscall(SYS_futex, &rest.has_ended, FUTEX_WAKE_PRIVATE, INT_MAX)
                self.end_team()


cdef void sleep(void *rest) noexcept nogil:
    cdef uint32_t *has_ended = &(<Rest *>rest).has_ended
    cdef cpu_set_t usual
    cdef bint is_held = hold_core(&usual, (<Rest *>rest).callers_core)
    while not load(has_ended, SEQUENTIAL):
        syscall(SYS_futex, has_ended, FUTEX_WAIT_PRIVATE, 0, NULL)
    if is_held:
        sched_setaffinity(0, sizeof(usual), &usual)


cdef bint hold_core(cpu_set_t *usual, int callers_core) noexcept nogil:
    """Make this thread wake on its own core. Two that shared one would spin through time slices."""
    cdef cpu_set_t own
    cdef int core = sched_getcpu()
    if core < 0 or sched_getaffinity(0, sizeof(own), usual):
        return False
    own = usual[0]
    if core == callers_core:
        CPU_CLR(core, &own)
    else:
        CPU_ZERO(&own)
        CPU_SET(core, &own)
    return sched_setaffinity(0, sizeof(own), &own) == 0


cdef void *find(library, str name) except? NULL:
    address = ctypes.cast(getattr(library, name, None), ctypes.c_void_p).value
    return <void *><uintptr_t>(address or 0)
