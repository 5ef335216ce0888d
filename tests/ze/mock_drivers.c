/* Drivers of one device each, which can only describe themselves. MOCK_DRIVERS has a letter for
 * each: `d` a discrete GPU, `i` an integrated one, `b` a GPU with a query that fails, `x` a driver
 * that cannot list its devices, `n` an NPU that lacks some queries as Intel's does, and `N` one
 * that answers all. The library can be used in a loader's place, or be given to one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "level_zero.h"

#define MAX_DRIVERS 8
#define HANDLE_WORDS 16

/* A loader may look into the start of a handle. */
typedef struct {
    void *tables[HANDLE_WORDS];
    char letter;
} Mock;

static Mock drivers[MAX_DRIVERS], devices[MAX_DRIVERS];

static ze_result_t succeed(void) {
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_nothing(void *owner, uint32_t *count) {
    *count = 0;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_drivers(uint32_t *count, Mock **out) {
    const char *letters = getenv("MOCK_DRIVERS");
    *count = strlen(letters);
    for (uint32_t i = 0; out && i < *count; i++) {
        drivers[i].letter = devices[i].letter = letters[i];
        out[i] = &drivers[i];
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_devices(Mock *driver, uint32_t *count, Mock **out) {
    *count = 1;
    if (out)
        *out = &devices[driver - drivers];
    return driver->letter == 'x' ? ZE_RESULT_ERROR_UNKNOWN : ZE_RESULT_SUCCESS;
}

static ze_result_t describe(Mock *device, ze_device_properties_t *properties) {
    properties->type = strchr("nN", device->letter) ? ZE_DEVICE_TYPE_VPU : ZE_DEVICE_TYPE_GPU;
    properties->flags = device->letter == 'i' ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0;
    properties->vendorId = 0x8086;
    snprintf(properties->name, sizeof properties->name, "mock %c", device->letter);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t describe_modules(Mock *device, ze_device_module_properties_t *properties) {
    properties->spirvVersionSupported = ZE_MAKE_VERSION(1, 2);
    return strchr("nb", device->letter) ? ZE_RESULT_ERROR_UNSUPPORTED_FEATURE : ZE_RESULT_SUCCESS;
}

#define MOCKED(X)                                                                                  \
    X(zeInit, succeed)                                                                             \
    X(zeDriverGet, list_drivers)                                                                   \
    X(zeDriverGetApiVersion, succeed)                                                              \
    X(zeDriverGetProperties, succeed)                                                              \
    X(zeDriverGetExtensionProperties, list_nothing)                                                \
    X(zeDeviceGet, list_devices)                                                                   \
    X(zeDeviceGetProperties, describe)                                                             \
    X(zeDeviceGetComputeProperties, succeed)                                                       \
    X(zeDeviceGetModuleProperties, describe_modules)                                               \
    X(zeDeviceGetMemoryProperties, list_nothing)                                                   \
    X(zeDeviceGetMemoryAccessProperties, succeed)                                                  \
    X(zeDeviceGetCacheProperties, list_nothing)                                                    \
    X(zeDeviceGetCommandQueueGroupProperties, list_nothing)

#define EXPORTED(name, function) extern __typeof__(function) name __attribute__((alias(#function)));
MOCKED(EXPORTED)

static void *find(const char *wanted) {
#define MATCH(name, function)                                                                      \
    if (strcmp(wanted, #name) == 0)                                                                \
        return function;
    MOCKED(MATCH)
    return NULL;
}

#define FILL(name, table, slot, parameters, arguments)                                             \
    if (strcmp(#table, wanted) == 0 && find(#name))                                                \
        slots[slot] = find(#name);

static ze_result_t fill(const char *wanted, void **slots) {
    ZE_FUNCTIONS_1_4(FILL)
    return ZE_RESULT_SUCCESS;
}

#define GETTER(table)                                                                              \
    ze_result_t zeGet##table##ProcAddrTable(int version, void **slots) {                           \
        return fill(#table, slots);                                                                \
    }
GETTER(Global)
GETTER(Driver)
GETTER(Device)
