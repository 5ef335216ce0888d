/* For tracer.py: prints the CPU time of this thread, in nanoseconds, for each of some calls. */
#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A round is long enough to include the growth of the record file. */
enum { ROUNDS = 15, CALLS = 1 << 15, COMMANDS = 1 << 10 };

#define CHECK(call) ((call) == ZE_RESULT_SUCCESS ? (void)0 : exit(__LINE__))

static ze_context_handle_t context;
static ze_command_list_handle_t immediate, recorded;
static ze_command_queue_handle_t queue;
static ze_event_handle_t event;
static void *memory;

static void query(void) {
    for (int i = 0; i < CALLS; i++)
        CHECK(zeEventQueryStatus(event));
}

static void allocate(void) {
    ze_host_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    for (int i = 0; i < CALLS / 2; i++) {
        void *block;
        CHECK(zeMemAllocHost(context, &desc, 64, 0, &block));
        CHECK(zeMemFree(context, block));
    }
}

static void append_fills(ze_command_list_handle_t list, ze_event_handle_t last_signal) {
    for (int i = 1; i <= COMMANDS; i++)
        CHECK(zeCommandListAppendMemoryFill(list, memory, "", 1, 64,
                                            i == COMMANDS ? last_signal : NULL, 0, NULL));
}

static void record(void) {
    CHECK(zeCommandListReset(recorded));
    append_fills(recorded, NULL);
    CHECK(zeCommandListClose(recorded));
}

static void replay(void) {
    CHECK(zeCommandQueueExecuteCommandLists(queue, 1, &recorded, NULL));
    CHECK(zeCommandQueueSynchronize(queue, UINT64_MAX));
}

static void submit(void) {
    CHECK(zeEventHostReset(event));
    append_fills(immediate, event);
    CHECK(zeEventHostSynchronize(event, UINT64_MAX));
}

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void measure(const char *name, void (*round)(void), int count) {
    double least = 1e18;
    for (int i = 0; i < ROUNDS; i++) {
        double started = cpu_ns();
        round();
        double taken = cpu_ns() - started;
        least = taken < least ? taken : least;
    }
    printf("%s: %.1f\n", name, least / count);
}

int main(void) {
    ze_driver_handle_t driver;
    ze_device_handle_t device;
    ze_event_pool_handle_t pool;
    uint32_t count = 1;
    ze_context_desc_t context_desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ze_command_queue_desc_t queue_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                          .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    ze_command_list_desc_t list_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC};
    ze_event_pool_desc_t pool_desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                      .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                      .count = 1};
    ze_host_mem_alloc_desc_t memory_desc = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    CHECK(zeInit(0));
    CHECK(zeDriverGet(&count, &driver));
    CHECK(zeDeviceGet(driver, &count, &device));
    CHECK(zeContextCreate(driver, &context_desc, &context));
    CHECK(zeCommandQueueCreate(context, device, &queue_desc, &queue));
    CHECK(zeCommandListCreate(context, device, &list_desc, &recorded));
    CHECK(zeCommandListCreateImmediate(context, device, &queue_desc, &immediate));
    CHECK(zeEventPoolCreate(context, &pool_desc, 0, NULL, &pool));
    CHECK(zeEventCreate(pool, &(ze_event_desc_t){.stype = ZE_STRUCTURE_TYPE_EVENT_DESC}, &event));
    CHECK(zeEventHostSignal(event));
    CHECK(zeMemAllocHost(context, &memory_desc, 64, 0, &memory));
    measure("query an event", query, CALLS);
    measure("allocate or free", allocate, CALLS);
    measure("record a fill", record, COMMANDS);
    measure("replay a fill", replay, COMMANDS);
    measure("submit a fill to an immediate list", submit, COMMANDS);
    return 0;
}
