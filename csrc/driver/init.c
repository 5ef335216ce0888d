/* Start-up, and the functions of a driver handle. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"

/* Raise it when the same source would compile to something else: caches are keyed on it. */
#define DRIVER_VERSION 2
#define BACKEND_COUNT 2
#define REPORT_SIZE 4096

#pragma GCC visibility push(default)
#include "portable_driver.h"
#pragma GCC visibility pop

bool strict_mode;
bool is_forked;

static const Backend *const backends[BACKEND_COUNT] = {&cuda_backend, &opencl_backend};
static Driver drivers[BACKEND_COUNT];
static atomic_uint driver_count;
static Buffer reports[BACKEND_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held while back ends start */

Device *driver_add_device(Driver *driver) {
    if (driver->device_count == MAX_DEVICES)
        return NULL;
    Device *device = &driver->devices[driver->device_count];
    device->driver = driver;
    device->backend = driver->backend;
    device->index = driver->device_count++;
    return device;
}

static bool is_selected(const char *name) {
    const char *list = getenv("DNNL_LZ_BACKENDS");
    if (!list || !*list)
        return true;
    while (*list) {
        size_t length = strcspn(list, ", ");
        if (length == strlen(name) && memcmp(list, name, length) == 0)
            return true;
        list += length + (list[length] != '\0');
    }
    return false;
}

static void note_fork(void) {
    is_forked = true;
}

static void initialize(void) {
    const char *strict = getenv("DNNL_LZ_STRICT");
    strict_mode = strict && *strict && strcmp(strict, "0") != 0;
    pthread_atfork(NULL, NULL, note_fork);
}

static void start_backend(size_t index) {
    Driver *driver = &drivers[driver_count];
    Buffer *report = &reports[index];
    driver->backend = backends[index];
    buffer_printf(report, "%s: ", backends[index]->name);
    if (is_selected(backends[index]->name))
        backends[index]->discover(driver, report);
    else
        buffer_printf(report, "not named in DNNL_LZ_BACKENDS");
    for (uint32_t i = 0; i < driver->device_count; i++)
        device_complete(&driver->devices[i]);
    driver_count += driver->device_count > 0;
}

/* Starts the back ends that have not been, or of those only the CPU's. */
static ze_result_t start(bool only_cpu) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static bool is_started[BACKEND_COUNT];
    pthread_once(&once, initialize);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        if (is_started[i] || is_forked || (only_cpu && backends[i]->offload))
            continue;
        is_started[i] = true;
        start_backend(i);
    }
    pthread_mutex_unlock(&lock);
    REQUIRE(driver_count, UNINITIALIZED, "no device was found:\n%s", dnnlLzGetBackendReport());
    return ZE_RESULT_SUCCESS;
}

const char *dnnlLzGetBackendReport(void) {
    static _Thread_local char text[REPORT_SIZE];
    size_t size = 0;
    text[0] = '\0';
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < BACKEND_COUNT && size < sizeof text; i++)
        if (reports[i].data)
            size += (size_t)snprintf(text + size, sizeof text - size, "%s\n", reports[i].data);
    pthread_mutex_unlock(&lock);
    return text;
}

int dnnlLzInitCpu(void) {
    return (int)start(true);
}

ze_result_t zeInit(ze_init_flags_t flags) {
    REQUIRE(flags != ZE_INIT_FLAG_VPU_ONLY, UNINITIALIZED, "the portable driver has no VPU");
    return start(false);
}

ze_result_t zeDriverGet(uint32_t *count, ze_driver_handle_t *handles) {
    REQUIRE(driver_count, UNINITIALIZED, "zeInit has not succeeded");
    REQUIRE_POINTER(count);
    uint32_t wanted = items_to_write(count, handles, driver_count);
    for (uint32_t i = 0; i < wanted; i++)
        handles[i] = &drivers[i];
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetApiVersion(Driver *driver, ze_api_version_t *version) {
    REQUIRE_HANDLE(driver);
    REQUIRE_POINTER(version);
    *version = ZE_MAKE_VERSION(1, 6);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetProperties(Driver *driver, ze_driver_properties_t *properties) {
    REQUIRE_HANDLE(driver);
    REQUIRE_POINTER(properties);
    identify(properties->uuid.id, driver->backend->name);
    properties->driverVersion = DRIVER_VERSION;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetExtensionProperties(Driver *driver, uint32_t *count,
                                           ze_driver_extension_properties_t *properties) {
    static const ze_driver_extension_properties_t extensions[] = {
        {DNNL_LZ_PORTABLE_DRIVER_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_FLOAT_ATOMICS_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_EVENT_QUERY_TIMESTAMPS_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_EVENT_QUERY_KERNEL_TIMESTAMPS_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
        {ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME, ZE_MAKE_VERSION(1, 0)},
        {DNNL_LZ_TENSOR_MAPS_EXT_NAME, ZE_MAKE_VERSION(1, 0)},
    };
    REQUIRE_HANDLE(driver);
    REQUIRE_POINTER(count);
    uint32_t wanted =
        items_to_write(count, properties, COUNT_OF(extensions) - !driver->has_tensor_maps);
    for (uint32_t i = 0; i < wanted; i++)
        properties[i] = extensions[i];
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetLastErrorDescription(Driver *driver, const char **text) {
    REQUIRE_HANDLE(driver);
    REQUIRE_POINTER(text);
    *text = error_text();
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetIpcProperties(Driver *driver, ze_driver_ipc_properties_t *properties) {
    REQUIRE_HANDLE(driver);
    REQUIRE_POINTER(properties);
    properties->flags = 0;
    return ZE_RESULT_SUCCESS;
}

/* Level Zero has no flag for a CPU, so here, as for zeInit, it counts among the GPUs. */
ze_result_t zeInitDrivers(uint32_t *count, Driver **handles, ze_init_driver_type_desc_t *desc) {
    REQUIRE_POINTER(count);
    REQUIRE_POINTER(desc);
    REQUIRE(desc->flags, INVALID_ENUMERATION, "no type of driver is asked for");
    if (!(desc->flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU)) {
        *count = 0;
        return ZE_RESULT_SUCCESS;
    }
    TRY(zeInit(0));
    return zeDriverGet(count, handles);
}
