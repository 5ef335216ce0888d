# The C declarations of csrc/binding.h, as far as the binding uses them.

from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from "binding.h" nogil:
    ctypedef enum ze_result_t:
        ZE_RESULT_SUCCESS
        ZE_RESULT_NOT_READY
        ZE_RESULT_ERROR_DEVICE_LOST

    enum:
        LZ_FUNCTION_COUNT
        ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES
        ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2
        ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES
        ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES
        ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES
        ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES
        ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES
        ZE_STRUCTURE_TYPE_CONTEXT_DESC
        ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC
        ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC
        ZE_STRUCTURE_TYPE_EVENT_POOL_DESC
        ZE_STRUCTURE_TYPE_EVENT_DESC
        ZE_STRUCTURE_TYPE_FENCE_DESC
        ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC
        ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC
        ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC
        ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES
        ZE_STRUCTURE_TYPE_MODULE_DESC
        ZE_STRUCTURE_TYPE_KERNEL_DESC
        ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES
        ZE_SUBGROUPSIZE_COUNT
        ZE_DEVICE_PROPERTY_FLAG_INTEGRATED
        ZE_DEVICE_MODULE_FLAG_FP16
        ZE_DEVICE_MODULE_FLAG_FP64
        ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS
        ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
        ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY
        ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS
        ZE_EVENT_POOL_FLAG_HOST_VISIBLE
        ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP
        ZE_EVENT_SCOPE_FLAG_HOST
        ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
        ZE_MODULE_FORMAT_IL_SPIRV
        ZE_MODULE_FORMAT_NATIVE

    ctypedef enum ze_memory_type_t:
        ZE_MEMORY_TYPE_UNKNOWN
        ZE_MEMORY_TYPE_HOST
        ZE_MEMORY_TYPE_DEVICE
        ZE_MEMORY_TYPE_SHARED

    ctypedef void *ze_driver_handle_t
    ctypedef void *ze_device_handle_t
    ctypedef void *ze_context_handle_t
    ctypedef void *ze_command_queue_handle_t
    ctypedef void *ze_command_list_handle_t
    ctypedef void *ze_fence_handle_t
    ctypedef void *ze_event_pool_handle_t
    ctypedef void *ze_event_handle_t
    ctypedef void *ze_module_handle_t
    ctypedef void *ze_module_build_log_handle_t
    ctypedef void *ze_kernel_handle_t

    # The three kinds of UUID have one layout, and are only ever read as members.
    ctypedef struct ze_device_uuid_t:
        uint8_t id[16]

    ctypedef struct ze_driver_properties_t:
        int stype
        ze_device_uuid_t uuid
        uint32_t driverVersion

    ctypedef struct ze_driver_extension_properties_t:
        char name[256]

    ctypedef struct ze_device_properties_t:
        int stype, type
        uint32_t vendorId, deviceId, flags, coreClockRate
        uint64_t maxMemAllocSize, timerResolution
        uint32_t numThreadsPerEU, physicalEUSimdWidth, numEUsPerSubslice
        uint32_t numSubslicesPerSlice, numSlices, timestampValidBits, kernelTimestampValidBits
        ze_device_uuid_t uuid
        char name[256]

    ctypedef struct ze_device_compute_properties_t:
        int stype
        uint32_t maxTotalGroupSize, maxGroupSizeX, maxGroupSizeY, maxGroupSizeZ
        uint32_t maxGroupCountX, maxGroupCountY, maxGroupCountZ
        uint32_t maxSharedLocalMemory, numSubGroupSizes
        uint32_t subGroupSizes[8]

    ctypedef struct ze_device_module_properties_t:
        int stype
        uint32_t spirvVersionSupported, flags, maxArgumentsSize
        ze_device_uuid_t nativeKernelSupported

    ctypedef struct ze_command_queue_group_properties_t:
        int stype
        uint32_t flags, numQueues
        size_t maxMemoryFillPatternSize

    ctypedef struct ze_device_memory_properties_t:
        int stype
        uint32_t maxClockRate, maxBusWidth
        uint64_t totalSize
        char name[256]

    ctypedef struct ze_device_cache_properties_t:
        int stype
        size_t cacheSize

    ctypedef struct ze_context_desc_t:
        int stype

    ctypedef struct ze_command_queue_desc_t:
        int stype, mode
        const void *pNext
        uint32_t ordinal, index

    ctypedef struct ze_command_list_desc_t:
        int stype
        uint32_t commandQueueGroupOrdinal

    ctypedef struct ze_copy_region_t:
        uint32_t originX, originY, originZ, width, height, depth

    ctypedef struct ze_event_pool_desc_t:
        int stype
        uint32_t flags, count

    ctypedef struct ze_event_desc_t:
        int stype
        uint32_t index, signal, wait

    ctypedef struct ze_kernel_timestamp_data_t:
        uint64_t kernelStart, kernelEnd

    ctypedef struct ze_kernel_timestamp_result_t:
        ze_kernel_timestamp_data_t wall_clock "global"

    ctypedef struct ze_fence_desc_t:
        int stype

    ctypedef struct ze_device_mem_alloc_desc_t:
        int stype
        const void *pNext

    ctypedef struct ze_host_mem_alloc_desc_t:
        int stype
        const void *pNext

    ctypedef struct ze_relaxed_allocation_limits_exp_desc_t:
        int stype
        uint32_t flags

    ctypedef struct ze_memory_allocation_properties_t:
        int stype
        ze_memory_type_t type

    ctypedef struct ze_module_constants_t:
        uint32_t numConstants
        const uint32_t *pConstantIds
        const void **pConstantValues

    ctypedef struct ze_module_desc_t:
        int stype, format
        size_t inputSize
        const uint8_t *pInputModule
        const char *pBuildFlags
        const ze_module_constants_t *pConstants

    ctypedef struct ze_kernel_desc_t:
        int stype
        const char *pKernelName

    ctypedef struct ze_kernel_properties_t:
        int stype
        uint32_t numKernelArgs, requiredGroupSizeX, requiredGroupSizeY, requiredGroupSizeZ
        uint32_t requiredSubgroupSize, maxSubgroupSize
        uint32_t localMemSize, privateMemSize, spillMemSize

    ctypedef struct ze_group_count_t:
        uint32_t groupCountX, groupCountY, groupCountZ

    ctypedef struct lz_call_hook:
        ze_result_t (*before)(uint32_t function) noexcept nogil
        ze_result_t (*after)(uint32_t function, uint64_t start_ns, ze_result_t) noexcept nogil

    ctypedef struct lz_process:
        const lz_call_hook *hook
        int forked

    ctypedef struct lz_api:
        lz_process *process
        ze_driver_handle_t driver

    ctypedef struct lz_status:
        const lz_api *api
        ze_result_t result
        uint32_t function

    uint64_t lz_now_ns()
    const char *lz_function_name(uint32_t function)
    void lz_bind(lz_api *api, void *library, lz_process *process)
    void lz_prepare_exit(lz_process *process)

    # Handles that are passed by value are all `void *` here.
    lz_status zeInit(const lz_api *, uint32_t flags)
    lz_status zeDriverGet(const lz_api *, uint32_t *count, ze_driver_handle_t *)
    lz_status zeDriverGetApiVersion(const lz_api *, void *driver, uint32_t *)
    lz_status zeDriverGetProperties(const lz_api *, void *driver, ze_driver_properties_t *)
    lz_status zeDriverGetExtensionProperties(const lz_api *, void *driver, uint32_t *count, void *)
    lz_status zeDriverGetLastErrorDescription(const lz_api *, void *driver, const char **)

    lz_status zeDeviceGet(const lz_api *, void *driver, uint32_t *count, void *)
    lz_status zeDeviceGetProperties(const lz_api *, void *device, ze_device_properties_t *)
    lz_status zeDeviceGetComputeProperties(
        const lz_api *, void *device, ze_device_compute_properties_t *)
    lz_status zeDeviceGetModuleProperties(
        const lz_api *, void *device, ze_device_module_properties_t *)
    lz_status zeDeviceGetCommandQueueGroupProperties(
        const lz_api *, void *device, uint32_t *count, void *)
    lz_status zeDeviceGetMemoryProperties(const lz_api *, void *device, uint32_t *count, void *)
    lz_status zeDeviceGetCacheProperties(const lz_api *, void *device, uint32_t *count, void *)
    lz_status zeDeviceGetGlobalTimestamps(const lz_api *, void *device, uint64_t *, uint64_t *)

    lz_status zeContextCreate(
        const lz_api *, void *driver, const ze_context_desc_t *, ze_context_handle_t *)
    lz_status zeContextDestroy(const lz_api *, void *context)
    lz_status zeContextGetStatus(const lz_api *, void *context)

    lz_status zeMemAllocDevice(
        const lz_api *, void *context, const ze_device_mem_alloc_desc_t *,
        size_t size, size_t alignment, void *device, void **)
    lz_status zeMemAllocHost(
        const lz_api *, void *context, const ze_host_mem_alloc_desc_t *,
        size_t size, size_t alignment, void **)
    lz_status zeMemAllocShared(
        const lz_api *, void *context, const ze_device_mem_alloc_desc_t *,
        const ze_host_mem_alloc_desc_t *, size_t size, size_t alignment, void *device, void **)
    lz_status zeMemFree(const lz_api *, void *context, void *address)
    lz_status zeMemGetAllocProperties(
        const lz_api *, void *context, const void *address,
        ze_memory_allocation_properties_t *, ze_device_handle_t *)
    lz_status zeMemGetAddressRange(
        const lz_api *, void *context, const void *address, void **base, size_t *size)

    lz_status zeModuleCreate(
        const lz_api *, void *context, void *device, const ze_module_desc_t *,
        ze_module_handle_t *, ze_module_build_log_handle_t *)
    lz_status zeModuleDestroy(const lz_api *, void *module)
    lz_status zeModuleGetNativeBinary(const lz_api *, void *module, size_t *size, uint8_t *)
    lz_status zeModuleBuildLogDestroy(const lz_api *, void *log)
    lz_status zeModuleBuildLogGetString(const lz_api *, void *log, size_t *size, char *)

    lz_status zeKernelCreate(
        const lz_api *, void *module, const ze_kernel_desc_t *, ze_kernel_handle_t *)
    lz_status zeKernelDestroy(const lz_api *, void *kernel)
    lz_status zeKernelGetProperties(const lz_api *, void *kernel, ze_kernel_properties_t *)
    lz_status zeKernelSetGroupSize(const lz_api *, void *kernel, uint32_t, uint32_t, uint32_t)
    lz_status zeKernelSuggestGroupSize(
        const lz_api *, void *kernel, uint32_t, uint32_t, uint32_t,
        uint32_t *, uint32_t *, uint32_t *)
    lz_status zeKernelSetArgumentValue(
        const lz_api *, void *kernel, uint32_t index, size_t size, const void *value)

    lz_status zeEventPoolCreate(
        const lz_api *, void *context, const ze_event_pool_desc_t *,
        uint32_t count, ze_device_handle_t *, ze_event_pool_handle_t *)
    lz_status zeEventPoolDestroy(const lz_api *, void *pool)
    lz_status zeEventCreate(
        const lz_api *, void *pool, const ze_event_desc_t *, ze_event_handle_t *)
    lz_status zeEventDestroy(const lz_api *, void *event)
    lz_status zeEventHostSignal(const lz_api *, void *event)
    lz_status zeEventHostReset(const lz_api *, void *event)
    lz_status zeEventHostSynchronize(const lz_api *, void *event, uint64_t timeout)
    lz_status zeEventQueryStatus(const lz_api *, void *event)
    lz_status zeEventQueryKernelTimestamp(
        const lz_api *, void *event, ze_kernel_timestamp_result_t *)

    lz_status zeFenceCreate(
        const lz_api *, void *queue, const ze_fence_desc_t *, ze_fence_handle_t *)
    lz_status zeFenceDestroy(const lz_api *, void *fence)
    lz_status zeFenceHostSynchronize(const lz_api *, void *fence, uint64_t timeout)
    lz_status zeFenceQueryStatus(const lz_api *, void *fence)
    lz_status zeFenceReset(const lz_api *, void *fence)

    lz_status zeCommandQueueCreate(
        const lz_api *, void *context, void *device, const ze_command_queue_desc_t *,
        ze_command_queue_handle_t *)
    lz_status zeCommandQueueDestroy(const lz_api *, void *queue)
    lz_status zeCommandQueueExecuteCommandLists(
        const lz_api *, void *queue, uint32_t count, ze_command_list_handle_t *, void *fence)

    lz_status zeCommandListCreate(
        const lz_api *, void *context, void *device, const ze_command_list_desc_t *,
        ze_command_list_handle_t *)
    lz_status zeCommandListCreateImmediate(
        const lz_api *, void *context, void *device, const ze_command_queue_desc_t *,
        ze_command_list_handle_t *)
    lz_status zeCommandListDestroy(const lz_api *, void *commands)
    lz_status zeCommandListClose(const lz_api *, void *commands)
    lz_status zeCommandListReset(const lz_api *, void *commands)
    lz_status zeCommandListAppendSignalEvent(const lz_api *, void *commands, void *event)
    lz_status zeCommandListAppendEventReset(const lz_api *, void *commands, void *event)
    lz_status zeCommandListAppendWaitOnEvents(
        const lz_api *, void *commands, uint32_t count, ze_event_handle_t *)
    lz_status zeCommandListAppendBarrier(
        const lz_api *, void *commands, void *signal, uint32_t count, ze_event_handle_t *)
    lz_status zeCommandListAppendWriteGlobalTimestamp(
        const lz_api *, void *commands, uint64_t *dst,
        void *signal, uint32_t count, ze_event_handle_t *)
    lz_status zeCommandListAppendMemoryCopy(
        const lz_api *, void *commands, void *dst, const void *src, size_t size,
        void *signal, uint32_t count, ze_event_handle_t *)
    lz_status zeCommandListAppendMemoryFill(
        const lz_api *, void *commands, void *dst, const void *pattern, size_t pattern_size,
        size_t size, void *signal, uint32_t count, ze_event_handle_t *)
    lz_status zeCommandListAppendMemoryCopyRegion(
        const lz_api *, void *commands,
        void *dst, const ze_copy_region_t *, uint32_t pitch, uint32_t slice_pitch,
        const void *src, const ze_copy_region_t *, uint32_t src_pitch, uint32_t src_slice_pitch,
        void *signal, uint32_t count, ze_event_handle_t *)
    lz_status zeCommandListAppendLaunchKernel(
        const lz_api *, void *commands, void *kernel, const ze_group_count_t *,
        void *signal, uint32_t count, ze_event_handle_t *)
