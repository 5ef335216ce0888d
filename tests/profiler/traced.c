/* A Level Zero program for the tracer's tests. Each argument names a step, and they run in order.
 */
#include <dlfcn.h>
#include <level_zero/ze_api.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 1 << 16, RUNS = 40, THREADS = 3, GATE_MS = 60 };

#define REQUIRE(condition)                                                                         \
    ((condition) || (fprintf(stderr, "failed: %s\n", #condition), _exit(99), 0))
#define CHECK(call) (void)REQUIRE((call) == ZE_RESULT_SUCCESS)

static char **arguments;
static ze_context_handle_t context;
static ze_device_handle_t device;
static ze_command_queue_desc_t queue_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                             .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
static ze_event_pool_handle_t pool;
static ze_event_handle_t events[2];

static void start(void) {
    ze_driver_handle_t driver;
    uint32_t count = 1;
    CHECK(zeInit(0));
    CHECK(zeDriverGet(&count, &driver));
    CHECK(zeDeviceGet(driver, &count, &device));
    CHECK(zeContextCreate(driver, &(ze_context_desc_t){.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC},
                          &context));
    ze_event_pool_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                 .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE |
                                          ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
                                 .count = 2};
    CHECK(zeEventPoolCreate(context, &desc, 0, NULL, &pool));
    for (uint32_t i = 0; i < 2; i++) {
        ze_event_desc_t event = {
            .stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .index = i, .signal = ZE_EVENT_SCOPE_FLAG_HOST};
        CHECK(zeEventCreate(pool, &event, &events[i]));
    }
}

static void stop(void) {
    CHECK(zeEventDestroy(events[0]));
    CHECK(zeEventDestroy(events[1]));
    CHECK(zeEventPoolDestroy(pool));
    CHECK(zeContextDestroy(context));
}

/* As a C++ runtime's static destructors do. */
static void stop_at_exit(void) {
    atexit(stop);
}

static char *host_memory(size_t size) {
    void *memory;
    CHECK(zeMemAllocHost(
        context, &(ze_host_mem_alloc_desc_t){.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC}, size,
        0, &memory));
    return memory;
}

static ze_command_list_handle_t recorded_list(void) {
    ze_command_list_handle_t list;
    CHECK(zeCommandListCreate(
        context, device,
        &(ze_command_list_desc_t){.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                  .commandQueueGroupOrdinal = queue_desc.ordinal},
        &list));
    return list;
}

static ze_command_list_handle_t immediate_list(void) {
    ze_command_list_handle_t list;
    CHECK(zeCommandListCreateImmediate(context, device, &queue_desc, &list));
    return list;
}

static ze_command_queue_handle_t new_queue(void) {
    ze_command_queue_handle_t queue;
    CHECK(zeCommandQueueCreate(context, device, &queue_desc, &queue));
    return queue;
}

static void fill(ze_command_list_handle_t list, char *memory, size_t size, ze_event_handle_t signal,
                 ze_event_handle_t wait) {
    CHECK(zeCommandListAppendMemoryFill(list, memory, "\7", 1, size, signal, wait != NULL,
                                        wait ? &wait : NULL));
}

static void wait_and_reset(ze_event_handle_t event) {
    CHECK(zeEventHostSynchronize(event, UINT64_MAX));
    CHECK(zeEventHostReset(event));
}

/* One list runs many times, and once more after it has been recorded anew. */
static void replay(void) {
    ze_command_queue_handle_t queue = new_queue();
    ze_command_list_handle_t list = recorded_list();
    char *host = host_memory(SIZE);
    void *other;
    CHECK(zeMemAllocDevice(
        context, &(ze_device_mem_alloc_desc_t){.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC},
        SIZE, 0, device, &other));
    fill(list, other, SIZE, NULL, NULL);
    CHECK(zeCommandListAppendBarrier(list, NULL, 0, NULL));
    CHECK(zeCommandListAppendMemoryCopy(list, host, other, SIZE, events[0], 0, NULL));
    CHECK(zeCommandListClose(list));
    for (int run = 0; run < RUNS; run++) {
        host[SIZE - 1] = 0;
        CHECK(zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
        wait_and_reset(events[0]);
        (void)REQUIRE(host[SIZE - 1] == 7);
    }
    CHECK(zeCommandListReset(list));
    fill(list, host, 8, NULL, NULL);
    CHECK(zeCommandListClose(list));
    CHECK(zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
    CHECK(zeCommandQueueSynchronize(queue, UINT64_MAX));
    CHECK(zeCommandListDestroy(list));
    CHECK(zeCommandQueueDestroy(queue));
    CHECK(zeMemFree(context, host));
    CHECK(zeMemFree(context, other));
}

/* Fills on an immediate list, of which it prints how long the last took by its own event. */
static void immediate(void) {
    enum { LARGE = 1 << 23 };
    ze_command_list_handle_t list = immediate_list();
    char *host = host_memory(LARGE);
    for (int run = 0; run < RUNS; run++) {
        fill(list, host, 16, NULL, NULL);
        CHECK(zeCommandListAppendBarrier(list, NULL, 0, NULL));
    }
    /* The wait is no part of the command's time. */
    fill(list, host, LARGE, events[0], events[1]);
    usleep(GATE_MS * 1000);
    struct timespec opened;
    clock_gettime(CLOCK_MONOTONIC, &opened);
    CHECK(zeEventHostSignal(events[1]));
    CHECK(zeEventHostSynchronize(events[0], UINT64_MAX));
    ze_kernel_timestamp_result_t times;
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    CHECK(zeEventQueryKernelTimestamp(events[0], &times));
    CHECK(zeDeviceGetProperties(device, &properties));
    printf("%ld%09ld %lu\n", opened.tv_sec, opened.tv_nsec,
           (uint32_t)(times.global.kernelEnd - times.global.kernelStart) *
               properties.timerResolution);
    CHECK(zeCommandListDestroy(list));
    CHECK(zeEventHostReset(events[0]));
    CHECK(zeEventHostReset(events[1]));
    CHECK(zeMemFree(context, host));
}

/* A recorded list runs on an immediate one, which only newer loaders can do. */
static void nested(void) {
    ze_result_t (*append)(ze_command_list_handle_t, uint32_t, ze_command_list_handle_t *,
                          ze_event_handle_t, uint32_t, void *) =
        dlsym(RTLD_DEFAULT, "zeCommandListImmediateAppendCommandListsExp");
    ze_command_list_handle_t outer = immediate_list(), inner = recorded_list();
    fill(inner, host_memory(32), 32, NULL, NULL);
    CHECK(zeCommandListClose(inner));
    for (int run = 0; run < 3; run++) {
        CHECK(append(outer, 1, &inner, events[0], 0, NULL));
        wait_and_reset(events[0]);
    }
}

/* Commands that the driver refuses, between which one succeeds, and a call that it lacks. */
static void refused(void) {
    ze_command_list_handle_t list = immediate_list();
    char *host = host_memory(64);
    size_t size;
    (void)REQUIRE(zeCommandListAppendMemoryFill(list, host, "abc", 3, 6, NULL, 0, NULL));
    (void)REQUIRE(zeCommandListAppendMemoryFill(list, host, "abc", 3, 6, events[0], 0, NULL));
    fill(list, host, 64, events[0], NULL);
    wait_and_reset(events[0]);
    (void)REQUIRE(zeVirtualMemQueryPageSize(context, device, 4096, &size));
}

/* Submits a list again without waiting for it, `count` times in each call. */
static void submit_early(uint32_t count, ze_event_handle_t gate) {
    ze_command_queue_handle_t queue = new_queue();
    ze_command_list_handle_t list = recorded_list(), lists[] = {list, list};
    fill(list, host_memory(SIZE), SIZE, NULL, gate);
    CHECK(zeCommandListClose(list));
    for (int run = 0; run < RUNS; run++)
        CHECK(zeCommandQueueExecuteCommandLists(queue, count, lists, NULL));
    if (gate)
        CHECK(zeEventHostSignal(gate));
    CHECK(zeCommandQueueSynchronize(queue, UINT64_MAX));
    CHECK(zeCommandListDestroy(list));
}

static void eager(void) {
    submit_early(1, NULL);
}

static void twice(void) {
    submit_early(2, NULL);
}

static void gated(void) {
    submit_early(1, events[0]);
}

/* One fill that nothing waits for, and memory that is never freed. */
static void unawaited(void) {
    fill(immediate_list(), host_memory(SIZE), 128, NULL, NULL);
}

static void *fill_often(void *unused) {
    ze_command_list_handle_t list = immediate_list();
    char *host = host_memory(256);
    for (int run = 0; run < 10 * RUNS; run++)
        fill(list, host, 256, NULL, NULL);
    CHECK(zeCommandListDestroy(list));
    return unused;
}

static void threads(void) {
    pthread_t all[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&all[i], NULL, fill_often, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(all[i], NULL);
}

/* Enough calls for several segments of the record file. */
static void chatter(void) {
    for (int i = 0; i < 40000; i++)
        CHECK(zeContextGetStatus(context));
}

/* The next steps up to "exit" run in a child, and those after it in the parent. */
static void in_child(void) {
    int status;
    if (fork() == 0)
        return;
    (void)REQUIRE(wait(&status) > 0 && status == 0);
    while (strcmp(*arguments, "exit"))
        arguments++;
}

static void leave(void) {
    exit(0);
}

static void replace(void) {
    *arguments = "traced";
    execv("/proc/self/exe", arguments);
}

/* The driver refuses a forked child's calls. */
static void ask(void) {
    uint32_t count = 0;
    zeDriverGet(&count, NULL);
}

static void crash(void) {
    zeContextGetStatus((ze_context_handle_t)8);
}

static void die(void) {
    raise(SIGKILL);
}

int main(int count, char **given) {
    static const struct {
        const char *name;
        void (*run)(void);
    } steps[] = {{"start", start},        {"stop", stop},
                 {"replay", replay},      {"immediate", immediate},
                 {"nested", nested},      {"refused", refused},
                 {"eager", eager},        {"twice", twice},
                 {"gated", gated},        {"unawaited", unawaited},
                 {"threads", threads},    {"chatter", chatter},
                 {"fork", in_child},      {"exit", leave},
                 {"exec", replace},       {"ask", ask},
                 {"crash", crash},        {"die", die},
                 {"atexit", stop_at_exit}};
    /* In strict mode, the first group of queues only copies. */
    queue_desc.ordinal = getenv("DNNL_LZ_STRICT") != NULL;
    for (arguments = given + 1; *arguments; arguments++) {
        size_t step = 0;
        while (strcmp(steps[step].name, *arguments))
            (void)REQUIRE(++step < sizeof steps / sizeof *steps);
        steps[step].run();
    }
    return 0;
}
