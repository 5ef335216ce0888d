/* Level Zero handles, descriptors and property records. */
#ifndef DNNL_LZ_LEVEL_ZERO_STRUCTS_H
#define DNNL_LZ_LEVEL_ZERO_STRUCTS_H

#include <stddef.h>
#include <stdint.h>

#include "constants.h"

typedef struct _ze_driver_handle_t *ze_driver_handle_t;
typedef struct _ze_device_handle_t *ze_device_handle_t;
typedef struct _ze_context_handle_t *ze_context_handle_t;
typedef struct _ze_command_queue_handle_t *ze_command_queue_handle_t;
typedef struct _ze_command_list_handle_t *ze_command_list_handle_t;
typedef struct _ze_fence_handle_t *ze_fence_handle_t;
typedef struct _ze_event_pool_handle_t *ze_event_pool_handle_t;
typedef struct _ze_event_handle_t *ze_event_handle_t;
typedef struct _ze_module_handle_t *ze_module_handle_t;
typedef struct _ze_module_build_log_handle_t *ze_module_build_log_handle_t;
typedef struct _ze_kernel_handle_t *ze_kernel_handle_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
} ze_base_desc_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
} ze_base_properties_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_init_driver_type_flags_t flags;
} ze_init_driver_type_desc_t;

typedef struct {
    uint8_t id[16];
} ze_driver_uuid_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_driver_uuid_t uuid;
    uint32_t driverVersion;
} ze_driver_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_ipc_property_flags_t flags;
} ze_driver_ipc_properties_t;

typedef struct {
    char name[ZE_MAX_EXTENSION_NAME];
    uint32_t version;
} ze_driver_extension_properties_t;

typedef struct {
    uint8_t id[16];
} ze_device_uuid_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_device_type_t type;
    uint32_t vendorId;
    uint32_t deviceId;
    ze_device_property_flags_t flags;
    uint32_t subdeviceId;
    uint32_t coreClockRate;
    uint64_t maxMemAllocSize;
    uint32_t maxHardwareContexts;
    uint32_t maxCommandQueuePriority;
    uint32_t numThreadsPerEU;
    uint32_t physicalEUSimdWidth;
    uint32_t numEUsPerSubslice;
    uint32_t numSubslicesPerSlice;
    uint32_t numSlices;
    uint64_t timerResolution;
    uint32_t timestampValidBits;
    uint32_t kernelTimestampValidBits;
    ze_device_uuid_t uuid;
    char name[ZE_MAX_DEVICE_NAME];
} ze_device_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t maxTotalGroupSize;
    uint32_t maxGroupSizeX;
    uint32_t maxGroupSizeY;
    uint32_t maxGroupSizeZ;
    uint32_t maxGroupCountX;
    uint32_t maxGroupCountY;
    uint32_t maxGroupCountZ;
    uint32_t maxSharedLocalMemory;
    uint32_t numSubGroupSizes;
    uint32_t subGroupSizes[ZE_SUBGROUPSIZE_COUNT];
} ze_device_compute_properties_t;

typedef struct {
    uint8_t id[16];
} ze_native_kernel_uuid_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t spirvVersionSupported;
    ze_device_module_flags_t flags;
    ze_device_fp_flags_t fp16flags;
    ze_device_fp_flags_t fp32flags;
    ze_device_fp_flags_t fp64flags;
    uint32_t maxArgumentsSize;
    uint32_t printfBufferSize;
    ze_native_kernel_uuid_t nativeKernelSupported;
} ze_device_module_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_device_fp_atomic_ext_flags_t fp16Flags;
    ze_device_fp_atomic_ext_flags_t fp32Flags;
    ze_device_fp_atomic_ext_flags_t fp64Flags;
} ze_float_atomic_ext_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_command_queue_group_property_flags_t flags;
    size_t maxMemoryFillPatternSize;
    uint32_t numQueues;
} ze_command_queue_group_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_device_memory_property_flags_t flags;
    uint32_t maxClockRate;
    uint32_t maxBusWidth;
    uint64_t totalSize;
    char name[ZE_MAX_DEVICE_NAME];
} ze_device_memory_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_memory_access_cap_flags_t hostAllocCapabilities;
    ze_memory_access_cap_flags_t deviceAllocCapabilities;
    ze_memory_access_cap_flags_t sharedSingleDeviceAllocCapabilities;
    ze_memory_access_cap_flags_t sharedCrossDeviceAllocCapabilities;
    ze_memory_access_cap_flags_t sharedSystemAllocCapabilities;
} ze_device_memory_access_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_device_cache_property_flags_t flags;
    size_t cacheSize;
} ze_device_cache_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t maxImageDims1D;
    uint32_t maxImageDims2D;
    uint32_t maxImageDims3D;
    uint64_t maxImageBufferSize;
    uint32_t maxImageArraySlices;
    uint32_t maxSamplers;
    uint32_t maxReadImageArgs;
    uint32_t maxWriteImageArgs;
} ze_device_image_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_external_memory_type_flags_t memoryAllocationImportTypes;
    ze_external_memory_type_flags_t memoryAllocationExportTypes;
    ze_external_memory_type_flags_t imageImportTypes;
    ze_external_memory_type_flags_t imageExportTypes;
} ze_device_external_memory_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_device_p2p_property_flags_t flags;
} ze_device_p2p_properties_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_context_flags_t flags;
} ze_context_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t ordinal;
    uint32_t index;
    ze_command_queue_flags_t flags;
    ze_command_queue_mode_t mode;
    ze_command_queue_priority_t priority;
} ze_command_queue_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t commandQueueGroupOrdinal;
    ze_command_list_flags_t flags;
} ze_command_list_desc_t;

typedef struct {
    uint32_t originX;
    uint32_t originY;
    uint32_t originZ;
    uint32_t width;
    uint32_t height;
    uint32_t depth;
} ze_copy_region_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_event_pool_flags_t flags;
    uint32_t count;
} ze_event_pool_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t index;
    ze_event_scope_flags_t signal;
    ze_event_scope_flags_t wait;
} ze_event_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_event_counter_based_flags_t flags;
    ze_event_scope_flags_t signal;
    ze_event_scope_flags_t wait;
} ze_event_counter_based_desc_t;

typedef struct {
    uint64_t kernelStart;
    uint64_t kernelEnd;
} ze_kernel_timestamp_data_t;

typedef struct {
    ze_kernel_timestamp_data_t global;
    ze_kernel_timestamp_data_t context;
} ze_kernel_timestamp_result_t;

typedef struct {
    uint64_t kernelStart;
    uint64_t kernelEnd;
} ze_synchronized_timestamp_data_ext_t;

typedef struct {
    ze_synchronized_timestamp_data_ext_t global;
    ze_synchronized_timestamp_data_ext_t context;
} ze_synchronized_timestamp_result_ext_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_event_query_kernel_timestamps_ext_flags_t flags;
} ze_event_query_kernel_timestamps_ext_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_kernel_timestamp_result_t *pKernelTimestampsBuffer;
    ze_synchronized_timestamp_result_ext_t *pSynchronizedTimestampsBuffer;
} ze_event_query_kernel_timestamps_results_ext_properties_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_fence_flags_t flags;
} ze_fence_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_device_mem_alloc_flags_t flags;
    uint32_t ordinal;
} ze_device_mem_alloc_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_host_mem_alloc_flags_t flags;
} ze_host_mem_alloc_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_relaxed_allocation_limits_exp_flags_t flags;
} ze_relaxed_allocation_limits_exp_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_driver_memory_free_policy_ext_flags_t freePolicy;
} ze_memory_free_ext_desc_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_memory_type_t type;
    uint64_t id;
    uint64_t pageSize;
} ze_memory_allocation_properties_t;

typedef struct {
    uint32_t numConstants;
    const uint32_t *pConstantIds;
    const void **pConstantValues;
} ze_module_constants_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_module_format_t format;
    size_t inputSize;
    const uint8_t *pInputModule;
    const char *pBuildFlags;
    const ze_module_constants_t *pConstants;
} ze_module_desc_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_module_property_flags_t flags;
} ze_module_properties_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    ze_kernel_flags_t flags;
    const char *pKernelName;
} ze_kernel_desc_t;

typedef struct {
    uint8_t kid[16];
    uint8_t mid[16];
} ze_kernel_uuid_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t numKernelArgs;
    uint32_t requiredGroupSizeX;
    uint32_t requiredGroupSizeY;
    uint32_t requiredGroupSizeZ;
    uint32_t requiredNumSubGroups;
    uint32_t requiredSubgroupSize;
    uint32_t maxSubgroupSize;
    uint32_t maxNumSubgroups;
    uint32_t localMemSize;
    uint32_t privateMemSize;
    uint32_t spillMemSize;
    ze_kernel_uuid_t uuid;
} ze_kernel_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t preferredMultiple;
} ze_kernel_preferred_group_size_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t maxGroupSize;
} ze_kernel_max_group_size_properties_ext_t;

typedef struct {
    uint32_t groupCountX;
    uint32_t groupCountY;
    uint32_t groupCountZ;
} ze_group_count_t;

#endif
