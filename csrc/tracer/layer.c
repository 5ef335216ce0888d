/* The callbacks of the tracing layer, which record each call and run its hook. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "level_zero/tracing.h"
#include "timing.h"

enum { MAX_FUNCTIONS = 01000, LONGEST_NAME = 127 };

typedef struct {
    char name[LONGEST_NAME + 1];
    _Atomic uint32_t row;
    const Hook *hook;
    bool has_result;
} Function;

typedef struct {
    Call call;
    const Function *function; /* null between calls */
    Row *row;
    bool is_ending;
} Thread;

Loader ze;

static Function functions[MAX_FUNCTIONS];
static _Thread_local Thread this_thread __attribute__((tls_model("initial-exec")));

/* How C++ registers the destructors of thread-local objects. */
extern int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *library);
extern void *__dso_handle;

/* Runs just before the layer stops reporting this thread's calls. An exit handler would be too
 * late, as the program's own may have destroyed its contexts unseen by then. */
static void end_thread(void *unused) {
    (void)unused;
    if (this_thread.function) /* a signal's handler exits from inside a call */
        return;
    this_thread.is_ending = true;
    thread_ends(syscall(SYS_gettid) == getpid());
}

static void begin_thread(void) {
    this_thread.call.thread = syscall(SYS_gettid);
    __cxa_thread_atexit_impl(end_thread, NULL, &__dso_handle);
    uint32_t number = reserve_rows(LOG_DEFINITIONS, 1);
    if (!number)
        return;
    Row *row = row_at(number);
    row->thread = this_thread.call.thread;
    row->name = text_row(program_invocation_short_name);
    row->owner = getpid();
    commit_row(row, ROW_THREAD);
}

static __attribute__((noinline)) void before_call(Function *function, void *arguments) {
    Thread *thread = &this_thread;
    if (thread->is_ending)
        return;
    thread->function = function;
    if (!thread->call.thread)
        begin_thread();
    thread->call.kept = NULL;
    if (function->hook)
        function->hook->before(arguments, &thread->call);
    /* The row is written now, so that a call that hangs or crashes shows. */
    uint32_t number = reserve_rows(LOG_CALLS, 1);
    Row *row = thread->row = number ? row_at(number) : NULL;
    if (row) {
        if (!function->row)
            function->row = text_row(function->name);
        row->thread = thread->call.thread;
        row->name = function->row;
    }
    thread->call.start_ns = now_ns();
    if (row) {
        row->call.start_ns = thread->call.start_ns;
        commit_row(row, ROW_CALL);
    }
}

static void after_call(void *arguments, ze_result_t result, void *user, void **instance) {
    (void)user, (void)instance;
    Thread *thread = &this_thread;
    const Function *function = thread->function;
    if (!function)
        return;
    thread->call.end_ns = now_ns();
    if (thread->row) {
        thread->row->call.result = function->has_result ? result : ZE_RESULT_SUCCESS;
        atomic_store_explicit(&thread->row->call.end_ns, thread->call.end_ns, memory_order_release);
    }
    if (function->hook)
        function->hook->after(arguments, &thread->call, result == ZE_RESULT_SUCCESS);
    thread->function = NULL;
}

/* A callback is not told its function, so each of `functions` has a prologue of its own. They are
 * numbered in octal. */
/* clang-format off */
#define TIMES_8(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define TIMES_64(X, n) TIMES_8(X, n##0) TIMES_8(X, n##1) TIMES_8(X, n##2) TIMES_8(X, n##3) \
                       TIMES_8(X, n##4) TIMES_8(X, n##5) TIMES_8(X, n##6) TIMES_8(X, n##7)
#define TIMES_512(X) TIMES_64(X, 00) TIMES_64(X, 01) TIMES_64(X, 02) TIMES_64(X, 03) \
                     TIMES_64(X, 04) TIMES_64(X, 05) TIMES_64(X, 06) TIMES_64(X, 07)
/* clang-format on */
#define DEFINE_PROLOGUE(n)                                                                         \
    static void prologue_##n(void *arguments, ze_result_t result, void *user, void **instance) {   \
        (void)result, (void)user, (void)instance;                                                  \
        before_call(&functions[n], arguments);                                                     \
    }
#define LIST_PROLOGUE(n) prologue_##n,
TIMES_512(DEFINE_PROLOGUE)
static zel_callback_t *const prologues[MAX_FUNCTIONS] = {TIMES_512(LIST_PROLOGUE)};

/* The names of a library's symbols, one after the other. */
static const char *symbol_names(void *library, size_t *size) {
    struct link_map *map;
    ElfW(Addr) address = 0;
    *size = 0;
    if (dlinfo(library, RTLD_DI_LINKMAP, &map))
        return NULL;
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            address = entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRSZ)
            *size = entry->d_un.d_val;
    }
    /* Whether the entry has been relocated depends on the architecture. */
    return (const char *)(address < map->l_addr ? address + map->l_addr : address);
}

/* Whether `symbol` is zelTracer<Name>RegisterCallback. Then `name` gets ze<Name>. */
static bool function_of(const char *symbol, char name[LONGEST_NAME + 1]) {
    static const char prefix[] = "zelTracer", suffix[] = "RegisterCallback";
    int length = (int)strlen(symbol) - (int)strlen(prefix) - (int)strlen(suffix);
    if (length <= 0 || strncmp(symbol, prefix, strlen(prefix)) ||
        strcmp(symbol + strlen(prefix) + length, suffix))
        return false;
    return snprintf(name, LONGEST_NAME + 1, "ze%.*s", length, symbol + strlen(prefix)) <=
           LONGEST_NAME;
}

/* Asks the layer which functions it has, so that those newer than our headers are recorded too. */
static bool register_callbacks(void *loader, void *layer, zel_tracer_handle_t tracer) {
    size_t size, count = 0;
    const char *names = symbol_names(layer, &size);
    for (size_t at = 0; at < size && count < MAX_FUNCTIONS; at += strlen(names + at) + 1) {
        Function *function = &functions[count];
        if (!function_of(names + at, function->name) || !dlsym(loader, function->name))
            continue;
        zel_register_t *set = (zel_register_t *)dlsym(layer, names + at);
        if (!set)
            continue;
        function->hook = find_hook(function->name);
        function->has_result = strcmp(function->name, "zeDriverGetDefaultContext") != 0;
        if (set(tracer, ZEL_REGISTER_EPILOGUE, after_call) == ZE_RESULT_SUCCESS)
            set(tracer, ZEL_REGISTER_PROLOGUE, prologues[count++]);
    }
    return count > 0;
}

/* A child cannot use its parent's handles, so all that is known of them is forgotten. */
static void after_fork(void) {
    records_after_fork();
    objects_after_fork();
    timing_after_fork();
    this_thread = (Thread){0};
}

#define LOOK_UP(name, table, slot, parameters, arguments)                                          \
    ze.name = (ze_result_t(*) parameters)dlsym(loader, #name);

/* The loader is still starting, so this talks to the layer itself. */
static bool start_tracer(void *loader, void *layer) {
    ze_result_t (*fill)(ze_api_version_t, zel_tracer_dditable_t *) =
        dlsym(layer, "zelGetTracerApiProcAddrTable");
    zel_tracer_dditable_t table;
    zel_tracer_desc_t desc = {.stype = ZEL_STRUCTURE_TYPE_TRACER_DESC, .pUserData = functions};
    zel_tracer_handle_t tracer;
    ZE_FUNCTIONS_1_4(LOOK_UP)
    return fill && fill(ZE_MAKE_VERSION(1, 0), &table) == ZE_RESULT_SUCCESS &&
           table.pfnCreate(&desc, &tracer) == ZE_RESULT_SUCCESS &&
           register_callbacks(loader, layer, tracer) &&
           table.pfnSetEnabled(tracer, true) == ZE_RESULT_SUCCESS;
}

void attach(void *loader, void *layer) {
    pthread_atfork(NULL, NULL, after_fork);
    if (!layer || !start_tracer(loader, layer))
        header->unattached++;
}
