/* Devices: their properties, status and clock. */
#include <stdio.h>

#include "backend.h"
#include "strict.h"

#define NS_PER_SECOND 1000000000u
#define ALL_ACCESS (ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC)
#define QUEUE_GROUPS 2u
#define ALL_COMMANDS                                                                               \
    (ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY |    \
     ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS)

/* The figures of an Arc A-series card. */
#define ARC_TICKS_PER_SECOND 19200000u
#define ARC_LOCAL_MEMORY 65536u
#define ARC_GROUP_SIZE 1024u
#define ARC_ARGUMENT_BYTES 2048u
#define ARC_COPY_ENGINE_PATTERN 16

/* Copies a record of properties, but not the `stype` and `pNext` that the caller has set. */
#define WRITE_PROPERTIES(out, value)                                                               \
    do {                                                                                           \
        ze_base_properties_t header = {(out)->stype, (out)->pNext};                                \
        *(out) = (value);                                                                          \
        (out)->stype = header.stype;                                                               \
        (out)->pNext = header.pNext;                                                               \
    } while (0)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t start_ns;

static void pose_as_arc(Device *device) {
    ze_device_compute_properties_t *compute = &device->compute;
    device->properties.maxMemAllocSize =
        MIN(device->properties.maxMemAllocSize, ARC_MAX_ALLOCATION);
    device->properties.timerResolution = ARC_TICKS_PER_SECOND;
    device->properties.timestampValidBits = 36;
    device->properties.kernelTimestampValidBits = 32;
    compute->maxTotalGroupSize = MIN(compute->maxTotalGroupSize, ARC_GROUP_SIZE);
    compute->maxGroupSizeX = MIN(compute->maxGroupSizeX, ARC_GROUP_SIZE);
    compute->maxGroupSizeY = MIN(compute->maxGroupSizeY, ARC_GROUP_SIZE);
    compute->maxGroupSizeZ = MIN(compute->maxGroupSizeZ, ARC_GROUP_SIZE);
    compute->maxSharedLocalMemory = MIN(compute->maxSharedLocalMemory, ARC_LOCAL_MEMORY);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < compute->numSubGroupSizes; i++)
        if (compute->subGroupSizes[i] >= 8 && compute->subGroupSizes[i] <= 32)
            compute->subGroupSizes[kept++] = compute->subGroupSizes[i];
    compute->numSubGroupSizes = kept;
    device->module.spirvVersionSupported =
        MIN(device->module.spirvVersionSupported, ZE_MAKE_VERSION(1, 2));
    device->module.maxArgumentsSize = MIN(device->module.maxArgumentsSize, ARC_ARGUMENT_BYTES);
    device->module.flags &= ~(uint32_t)ZE_DEVICE_MODULE_FLAG_FP64;
    device->module.fp64flags = 0;
    device->float_atomics.fp64Flags = 0;
    device->shares_concurrently = false;
}

void device_complete(Device *device) {
    ze_device_fp_flags_t ieee = ZE_DEVICE_FP_FLAG_DENORM | ZE_DEVICE_FP_FLAG_INF_NAN |
                                ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST | ZE_DEVICE_FP_FLAG_FMA;
    if (!start_ns) /* a back end that starts later must not set the clock back */
        start_ns = now_ns();
    device->properties.maxMemAllocSize = device->memory.totalSize;
    device->properties.maxHardwareContexts = QUEUES_PER_GROUP;
    device->properties.maxCommandQueuePriority = device->backend->offload ? 0 : RANK_HIGH;
    device->properties.numSlices = 1;
    device->properties.timerResolution = NS_PER_SECOND;
    device->properties.timestampValidBits = 64;
    device->properties.kernelTimestampValidBits = 64;
    device->module.maxArgumentsSize = MIN(device->module.maxArgumentsSize, MAX_ARGUMENT_BYTES);
    device->module.fp16flags = device->module.flags & ZE_DEVICE_MODULE_FLAG_FP16 ? ieee : 0;
    device->module.fp32flags = ieee;
    device->module.fp64flags = device->module.flags & ZE_DEVICE_MODULE_FLAG_FP64 ? ieee : 0;
    device->shares_concurrently |= !device->backend->offload;
    if (strict_mode)
        pose_as_arc(device);
}

uint64_t device_ticks(uint64_t time_ns, uint32_t bits) {
    if (!strict_mode)
        return time_ns;
    /* Both counters wrap one second after start-up, so that short programs meet it too. */
    uint64_t ticks =
        (uint64_t)((__uint128_t)(time_ns - start_ns) * ARC_TICKS_PER_SECOND / NS_PER_SECOND);
    return (ticks - ARC_TICKS_PER_SECOND) & ((UINT64_C(1) << bits) - 1);
}

ze_result_t device_status(Device *device) {
    REQUIRE(!is_forked, DEVICE_LOST, "the driver cannot be used after a fork");
    REQUIRE(!device->is_lost, DEVICE_LOST, "the device is lost: %.480s", device->loss_reason);
    return ZE_RESULT_SUCCESS;
}

ze_result_t device_lose(Device *device) {
    pthread_mutex_lock(&lock);
    if (!device->is_lost) {
        snprintf(device->loss_reason, sizeof device->loss_reason, "%s", error_text());
        device->is_lost = true;
    }
    pthread_mutex_unlock(&lock);
    bell_ring(&event_bell);
    return device_status(device);
}

ze_result_t device_open(Device *device) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    TRY(device_status(device));
    if (device->is_open)
        return ZE_RESULT_SUCCESS;
    pthread_mutex_lock(&opening);
    ze_result_t result = device->is_open ? ZE_RESULT_SUCCESS : device->backend->open(device);
    device->is_open = result == ZE_RESULT_SUCCESS;
    pthread_mutex_unlock(&opening);
    return result;
}

bool device_takes_any_pointer(const Device *device) {
    return !device->backend->offload && !strict_mode;
}

ze_result_t device_queue_group(const Device *device, uint32_t ordinal,
                               ze_command_queue_group_properties_t *group) {
    REQUIRE(ordinal < QUEUE_GROUPS, INVALID_ARGUMENT,
            "there is no queue group %u; the device has %u", ordinal, QUEUE_GROUPS);
    /* Strict mode puts the group that only copies first, to expose programs that assume 0. */
    bool only_copies = ordinal == (strict_mode ? 0 : 1);
    group->flags = only_copies ? ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY : ALL_COMMANDS;
    if (only_copies)
        group->maxMemoryFillPatternSize =
            strict_mode ? ARC_COPY_ENGINE_PATTERN : SHORT_FILL_PATTERN;
    else
        group->maxMemoryFillPatternSize = device->backend->offload ? SHORT_FILL_PATTERN : SIZE_MAX;
    group->numQueues = strict_mode ? 1 : QUEUES_PER_GROUP;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGet(Driver *driver, uint32_t *count, Device **devices) {
    REQUIRE_HANDLE(driver);
    REQUIRE_POINTER(count);
    uint32_t wanted = items_to_write(count, devices, driver->device_count);
    for (uint32_t i = 0; i < wanted; i++)
        devices[i] = &driver->devices[i];
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetSubDevices(Device *device, uint32_t *count, Device **subdevices) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(count);
    items_to_write(count, subdevices, 0);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetRootDevice(Device *device, Device **root) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(root);
    *root = NULL;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetProperties(Device *device, ze_device_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(properties);
    WRITE_PROPERTIES(properties, device->properties);
    if (properties->stype != ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2)
        properties->timerResolution = NS_PER_SECOND / properties->timerResolution;
    ze_event_query_kernel_timestamps_ext_properties_t *times = find_record(
        properties->pNext, ZE_STRUCTURE_TYPE_EVENT_QUERY_KERNEL_TIMESTAMPS_EXT_PROPERTIES);
    if (times)
        times->flags = ZE_EVENT_QUERY_KERNEL_TIMESTAMPS_EXT_FLAG_KERNEL |
                       ZE_EVENT_QUERY_KERNEL_TIMESTAMPS_EXT_FLAG_SYNCHRONIZED;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetComputeProperties(Device *device,
                                         ze_device_compute_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(properties);
    WRITE_PROPERTIES(properties, device->compute);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetModuleProperties(Device *device, ze_device_module_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(properties);
    WRITE_PROPERTIES(properties, device->module);
    ze_float_atomic_ext_properties_t *atomics =
        find_record(properties->pNext, ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES);
    if (atomics)
        WRITE_PROPERTIES(atomics, device->float_atomics);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetCommandQueueGroupProperties(Device *device, uint32_t *count,
                                                   ze_command_queue_group_properties_t *groups) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(count);
    uint32_t wanted = items_to_write(count, groups, QUEUE_GROUPS);
    for (uint32_t i = 0; i < wanted; i++)
        TRY(device_queue_group(device, i, &groups[i]));
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetMemoryProperties(Device *device, uint32_t *count,
                                        ze_device_memory_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(count);
    if (items_to_write(count, properties, 1))
        WRITE_PROPERTIES(properties, device->memory);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetMemoryAccessProperties(Device *device,
                                              ze_device_memory_access_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(properties);
    properties->hostAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    properties->deviceAllocCapabilities = ALL_ACCESS;
    properties->sharedSingleDeviceAllocCapabilities =
        ALL_ACCESS | (device->shares_concurrently ? ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT : 0);
    properties->sharedCrossDeviceAllocCapabilities = 0;
    properties->sharedSystemAllocCapabilities = device_takes_any_pointer(device) ? ALL_ACCESS : 0;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetCacheProperties(Device *device, uint32_t *count,
                                       ze_device_cache_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(count);
    if (items_to_write(count, properties, 1)) {
        properties->flags = 0;
        properties->cacheSize = device->cache_size;
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetImageProperties(Device *device, ze_device_image_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(properties);
    WRITE_PROPERTIES(properties, (ze_device_image_properties_t){0});
    return ZE_RESULT_SUCCESS;
}

ze_result_t
zeDeviceGetExternalMemoryProperties(Device *device,
                                    ze_device_external_memory_properties_t *properties) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(properties);
    WRITE_PROPERTIES(properties, (ze_device_external_memory_properties_t){0});
    return ZE_RESULT_SUCCESS;
}

/* No back end maps one device's memory for another's kernels. */
ze_result_t zeDeviceCanAccessPeer(Device *device, Device *peer, ze_bool_t *value) {
    REQUIRE_HANDLE(device);
    REQUIRE_HANDLE(peer);
    REQUIRE_POINTER(value);
    *value = device == peer;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetP2PProperties(Device *device, Device *peer,
                                     ze_device_p2p_properties_t *properties) {
    REQUIRE_POINTER(properties);
    ze_bool_t can_access;
    TRY(zeDeviceCanAccessPeer(device, peer, &can_access));
    properties->flags =
        can_access ? ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS | ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS : 0;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetStatus(Device *device) {
    REQUIRE_HANDLE(device);
    return device_status(device);
}

ze_result_t zeDeviceGetGlobalTimestamps(Device *device, uint64_t *host_timestamp,
                                        uint64_t *device_timestamp) {
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(host_timestamp);
    REQUIRE_POINTER(device_timestamp);
    *host_timestamp = now_ns();
    *device_timestamp = device_ticks(*host_timestamp, device->properties.timestampValidBits);
    return ZE_RESULT_SUCCESS;
}
