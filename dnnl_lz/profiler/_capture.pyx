"""What one profiler has collected: rows of fixed size, and the hooks that feed them."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, realloc
from posix.fcntl cimport O_CREAT, O_RDWR, open as open_file
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap,
    munmap,
)
from posix.types cimport off_t
from posix.unistd cimport close as close_file

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._core cimport (
    ALLOCATED, LEASED, Counter, CounterHook, Object, count_bytes, live, pthread_mutex_t,
    set_counter_hook,
)

from dnnl_lz.ze._core import set_call_hook


cdef extern from "<fcntl.h>" nogil:
    int O_CLOEXEC
    int posix_fallocate(int, off_t, off_t)

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t *, void *)
    int pthread_mutex_lock(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)

cdef extern from "<sys/syscall.h>" nogil:
    long SYS_gettid

cdef extern from "<unistd.h>" nogil:
    long syscall(long number)

cdef extern from *:
    """
    static inline void *thread_storage(void) {
        static _Thread_local int64_t storage[2];
        return storage;
    }
    """
    # Room for a ThreadState, zeroed at first: Cython has no thread-local variables.
    void *thread_storage() nogil

cdef enum:
    MAX_OPEN = 8
    LOG_COUNT = 4
    FIRST_CAPACITY = 1024
    # The source of memory after those that the binding counts.
    BORROWED = 2

MAX_SUBJECTS = 65536

cdef tuple captures = ()
cdef int64_t borrowed = 0
# Driver calls are made without the GIL too, so a mutex guards their logs. The GIL guards the rest.
cdef pthread_mutex_t calls_mutex
cdef Log *call_logs[<int>MAX_OPEN]
cdef int call_log_count = 0
cdef State *mapped_state = NULL
cdef ze.lz_call_hook call_hook
call_hook.after = note_call


cdef void after_fork() noexcept nogil:
    pthread_mutex_init(&calls_mutex, NULL)
    (<ThreadState *>thread_storage()).id = 0
    # The files are the parent's. A state of zeros has room for no row.
    if mapped_state != NULL:
        mmap(
            mapped_state, sizeof(State), PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0,
        )


pthread_mutex_init(&calls_mutex, NULL)
pthread_atfork(NULL, NULL, after_fork)


cdef ThreadState *this_thread() noexcept nogil:
    cdef ThreadState *state = <ThreadState *>thread_storage()
    if state.id == 0:
        state.id = <uint32_t>syscall(SYS_gettid)
    return state


cdef tuple open_captures():
    return captures


def any_open():
    """Whether any capture is collecting."""
    return bool(captures)


def any_in_files():
    """Whether a capture that is collecting is kept in files."""
    return any([(<Capture>capture).files for capture in captures])


def is_muted():
    """Whether the profiler is working for itself on this thread."""
    return this_thread().muted > 0


def unobserved(function, *arguments):
    """Call `function`, keeping what it does on this thread out of every profile."""
    this_thread().muted += 1
    try:
        return function(*arguments)
    finally:
        this_thread().muted -= 1


def add_span(subject, int64_t start_ns):
    """Tell every open capture of a stretch of this thread's time that ends now."""
    cdef Capture capture
    cdef int64_t start, end = ze.lz_now_ns()
    if this_thread().muted:
        return
    for capture in captures:
        start = max(start_ns, capture.start_ns)
        row = Row(start, end - start, 0, 0, this_thread().id, 0, 0)
        capture.add(&capture.state.spans, row, subject, None)


cdef void *map_file(const char *path, size_t nbytes) noexcept nogil:
    """The start of a file that is made so long, or NULL. A full disk must not raise SIGBUS."""
    cdef void *start = MAP_FAILED
    cdef int file = open_file(path, O_RDWR | O_CREAT | O_CLOEXEC, 0o600)
    if file < 0:
        return NULL
    if posix_fallocate(file, 0, nbytes) == 0:
        start = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
    close_file(file)
    return NULL if start == MAP_FAILED else start


cdef void release(Log *log) noexcept nogil:
    if log.file == NULL:
        free(log.rows)
    elif log.rows != NULL:
        munmap(log.rows, log.capacity * sizeof(Row))


cdef void push(Log *log, Row row) noexcept nogil:
    cdef size_t capacity
    cdef void *grown
    if log.count == log.capacity < log.limit:
        capacity = min(max(2 * log.capacity, <size_t>FIRST_CAPACITY), log.limit)
        if log.file == NULL:
            grown = realloc(log.rows, capacity * sizeof(Row))
        else:
            grown = map_file(log.file, capacity * sizeof(Row))
            if grown == NULL:
                log.limit = log.capacity
            else:
                release(log)
        if grown != NULL:
            log.rows, log.capacity = <Row *>grown, capacity
    if log.count == log.capacity:
        log.dropped += 1
    else:
        log.rows[log.count] = row
        log.count += 1


cdef ze.ze_result_t note_call(
    uint32_t function, uint64_t start_ns, ze.ze_result_t result
) noexcept nogil:
    cdef ThreadState *thread = this_thread()
    cdef int i
    if thread.muted:
        return result
    thread.last_call_ns = start_ns
    cdef Row row = Row(
        start_ns, ze.lz_now_ns() - start_ns, <uint32_t>result, function, thread.id, 0, 0
    )
    pthread_mutex_lock(&calls_mutex)
    for i in range(call_log_count):
        push(call_logs[i], row)
    pthread_mutex_unlock(&calls_mutex)
    return result


cdef void note_bytes(Counter counter, int64_t change) noexcept:
    cdef Capture capture
    cdef ThreadState *thread = this_thread()
    cdef Row row = Row(ze.lz_now_ns(), change, count_bytes(counter, 0), counter, thread.id, 0, 0)
    if thread.muted:
        return
    for capture in captures:
        add_allocation(capture.state, row)


cdef void add_allocation(State *state, Row row) noexcept:
    state.peaks[row.subject] = max(state.peaks[row.subject], row.value)
    push(&state.allocations, row)


def count_borrowed(int64_t change):
    """Change the count of bytes that frameworks have lent to kernels."""
    global borrowed
    cdef Capture capture
    borrowed += change
    cdef Row row = Row(ze.lz_now_ns(), change, borrowed, BORROWED, this_thread().id, 0, 0)
    for capture in captures:
        add_allocation(capture.state, row)


cdef int set_captures(tuple now_open) except -1:
    global captures, call_log_count
    cdef Capture capture
    cdef int i
    pthread_mutex_lock(&calls_mutex)
    call_log_count = len(now_open)
    for i in range(call_log_count):
        capture = now_open[i]
        call_logs[i] = &capture.state.calls
    pthread_mutex_unlock(&calls_mutex)
    captures = now_open
    set_counter_hook(<CounterHook>note_bytes if captures else NULL)
    set_call_hook(<uintptr_t>&call_hook if captures else 0)
    return 0


@cython.final
cdef class Capture:
    """Four logs of at most `limit` rows each. Rows refer to their `subjects` by number."""

    def __cinit__(self, size_t limit):
        self.state, self.limit = &self.own_state, limit
        self.numbers, self.subjects = {}, []
        for log in range(LOG_COUNT):
            log_of(self, log).limit = limit

    def __dealloc__(self):
        cdef int log
        for log in range(LOG_COUNT if self.state != NULL else 0):
            release(log_of(self, log))

    def keep_in(self, bytes state_file not None, list log_files not None, on_subject):
        """Start afresh in new files, which outlast a crash. They are for one capture a process.

        ``on_subject(number, subject)`` is told of each subject before a row refers to it.
        """
        global mapped_state
        cdef State *state = <State *>map_file(state_file, sizeof(State))
        if state == NULL:
            raise OSError(f"cannot create {state_file.decode(errors='replace')}")
        self.state = mapped_state = state
        self.files, self.on_subject = log_files, on_subject
        self.numbers, self.subjects = {}, []
        for log in range(LOG_COUNT):
            log_of(self, log).limit = self.limit
            log_of(self, log).file = <bytes?>log_files[log]
        set_captures(captures)

    def open(self, Object scope):
        """Start collecting: the commands for the context and device of `scope`, or all if None."""
        if len(captures) == MAX_OPEN:
            raise RuntimeError(f"at most {MAX_OPEN} profilers can run at once")
        self.scope = None if scope is None else live(scope)
        self.state.peaks[:] = [count_bytes(ALLOCATED, 0), count_bytes(LEASED, 0), borrowed]
        self.initial_bytes = self.peak_bytes
        self.start_ns = ze.lz_now_ns()
        self.is_open = True
        set_captures((*captures, self))

    def close(self):
        """Stop collecting."""
        set_captures(tuple([capture for capture in captures if capture is not self]))
        self.is_open = False
        self.end_ns = ze.lz_now_ns()
        self.scope = self.numbers = None

    @property
    def peak_bytes(self):
        """The most bytes that were held from drivers, from pools, and from frameworks."""
        return tuple(self.state.peaks)

    @property
    def nbytes(self):
        """The memory of the four logs."""
        return sizeof(Row) * sum([log_of(self, log).capacity for log in range(LOG_COUNT)])

    def dropped(self):
        """The rows that each log had no room for, and the commands that gave no times."""
        return (*[log_of(self, log).dropped for log in range(LOG_COUNT)], self.state.awaited)

    def rows(self, int log):
        """A copy of the commands (0), calls (1), spans (2) or allocations (3)."""
        cdef Log *own = log_of(self, log)
        pthread_mutex_lock(&calls_mutex)
        try:
            return (<char *>own.rows)[:own.count * sizeof(Row)]
        finally:
            pthread_mutex_unlock(&calls_mutex)

    cdef bint covers(self, Handle owner) noexcept:
        return self.scope is None or (
            self.scope.context == owner.context and self.scope.device == owner.device
        )

    cdef int add(self, Log *log, Row row, subject, queue) except -1:
        if not self.is_open:
            return 0
        cdef Py_ssize_t number = -1, queue_number = 0
        if log.count < log.limit:
            number = number_of(self, subject)
            if queue is not None:
                queue_number = number_of(self, queue)
        if number < 0 or queue_number < 0:
            log.dropped += 1
        else:
            row.subject, row.queue = number, queue_number
            push(log, row)
        return 0


cdef Log *log_of(Capture capture, int number) noexcept:
    cdef State *state = capture.state
    cdef Log *logs[<int>LOG_COUNT]
    logs[:] = [&state.commands, &state.calls, &state.spans, &state.allocations]
    return logs[number]


cdef Py_ssize_t number_of(Capture capture, subject) except -2:
    """The place of `subject` among the capture's, or -1 if there is no room for another."""
    # Hashing runs Python code, during which another thread may add a subject or close the capture.
    numbers = capture.numbers
    number = None if numbers is None else numbers.get(subject)
    if number is None:
        if numbers is None or len(capture.subjects) >= MAX_SUBJECTS:
            return -1
        number = len(capture.subjects)
        capture.subjects.append(subject)
        numbers[subject] = number
        if capture.on_subject is not None:
            capture.on_subject(number, subject)
    return number
