/* The Level Zero functions, as lists of X(name, table, slot, parameters, arguments).
 *
 * Each returns ze_result_t. A driver hands it to a loader as entry `slot` of the dispatch table
 * that zeGet<table>ProcAddrTable fills. `arguments` forwards `parameters` in a wrapper. */
#ifndef DNNL_LZ_LEVEL_ZERO_FUNCTIONS_H
#define DNNL_LZ_LEVEL_ZERO_FUNCTIONS_H

#include "structs.h"

/* Every loader exports these. */
#define ZE_FUNCTIONS_1_4(X)                                                                        \
    X(zeInit, Global, 0, (ze_init_flags_t flags), (flags))                                         \
    X(zeDriverGet, Driver, 0, (uint32_t *count, ze_driver_handle_t *drivers), (count, drivers))    \
    X(zeDriverGetApiVersion, Driver, 1, (ze_driver_handle_t driver, ze_api_version_t * version),   \
      (driver, version))                                                                           \
    X(zeDriverGetProperties, Driver, 2,                                                            \
      (ze_driver_handle_t driver, ze_driver_properties_t * properties), (driver, properties))      \
    X(zeDriverGetIpcProperties, Driver, 3,                                                         \
      (ze_driver_handle_t driver, ze_driver_ipc_properties_t * properties), (driver, properties))  \
    X(zeDriverGetExtensionProperties, Driver, 4,                                                   \
      (ze_driver_handle_t driver, uint32_t *count, ze_driver_extension_properties_t *properties),  \
      (driver, count, properties))                                                                 \
    X(zeDeviceGet, Device, 0,                                                                      \
      (ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *devices),                   \
      (driver, count, devices))                                                                    \
    X(zeDeviceGetSubDevices, Device, 1,                                                            \
      (ze_device_handle_t device, uint32_t *count, ze_device_handle_t *subdevices),                \
      (device, count, subdevices))                                                                 \
    X(zeDeviceGetProperties, Device, 2,                                                            \
      (ze_device_handle_t device, ze_device_properties_t * properties), (device, properties))      \
    X(zeDeviceGetComputeProperties, Device, 3,                                                     \
      (ze_device_handle_t device, ze_device_compute_properties_t * properties),                    \
      (device, properties))                                                                        \
    X(zeDeviceGetModuleProperties, Device, 4,                                                      \
      (ze_device_handle_t device, ze_device_module_properties_t * properties),                     \
      (device, properties))                                                                        \
    X(zeDeviceGetCommandQueueGroupProperties, Device, 5,                                           \
      (ze_device_handle_t device, uint32_t *count,                                                 \
       ze_command_queue_group_properties_t *properties),                                           \
      (device, count, properties))                                                                 \
    X(zeDeviceGetMemoryProperties, Device, 6,                                                      \
      (ze_device_handle_t device, uint32_t *count, ze_device_memory_properties_t *properties),     \
      (device, count, properties))                                                                 \
    X(zeDeviceGetMemoryAccessProperties, Device, 7,                                                \
      (ze_device_handle_t device, ze_device_memory_access_properties_t * properties),              \
      (device, properties))                                                                        \
    X(zeDeviceGetCacheProperties, Device, 8,                                                       \
      (ze_device_handle_t device, uint32_t *count, ze_device_cache_properties_t *properties),      \
      (device, count, properties))                                                                 \
    X(zeDeviceGetImageProperties, Device, 9,                                                       \
      (ze_device_handle_t device, ze_device_image_properties_t * properties),                      \
      (device, properties))                                                                        \
    X(zeDeviceGetExternalMemoryProperties, Device, 10,                                             \
      (ze_device_handle_t device, ze_device_external_memory_properties_t * properties),            \
      (device, properties))                                                                        \
    X(zeDeviceGetP2PProperties, Device, 11,                                                        \
      (ze_device_handle_t device, ze_device_handle_t peer,                                         \
       ze_device_p2p_properties_t * properties),                                                   \
      (device, peer, properties))                                                                  \
    X(zeDeviceCanAccessPeer, Device, 12,                                                           \
      (ze_device_handle_t device, ze_device_handle_t peer, ze_bool_t * value),                     \
      (device, peer, value))                                                                       \
    X(zeDeviceGetStatus, Device, 13, (ze_device_handle_t device), (device))                        \
    X(zeDeviceGetGlobalTimestamps, Device, 14,                                                     \
      (ze_device_handle_t device, uint64_t *host_timestamp, uint64_t *device_timestamp),           \
      (device, host_timestamp, device_timestamp))                                                  \
    X(zeContextCreate, Context, 0,                                                                 \
      (ze_driver_handle_t driver, const ze_context_desc_t *desc, ze_context_handle_t *context),    \
      (driver, desc, context))                                                                     \
    X(zeContextDestroy, Context, 1, (ze_context_handle_t context), (context))                      \
    X(zeContextGetStatus, Context, 2, (ze_context_handle_t context), (context))                    \
    X(zeContextSystemBarrier, Context, 3,                                                          \
      (ze_context_handle_t context, ze_device_handle_t device), (context, device))                 \
    X(zeContextMakeMemoryResident, Context, 4,                                                     \
      (ze_context_handle_t context, ze_device_handle_t device, void *ptr, size_t size),            \
      (context, device, ptr, size))                                                                \
    X(zeContextEvictMemory, Context, 5,                                                            \
      (ze_context_handle_t context, ze_device_handle_t device, void *ptr, size_t size),            \
      (context, device, ptr, size))                                                                \
    X(zeContextCreateEx, Context, 8,                                                               \
      (ze_driver_handle_t driver, const ze_context_desc_t *desc, uint32_t num_devices,             \
       ze_device_handle_t *devices, ze_context_handle_t *context),                                 \
      (driver, desc, num_devices, devices, context))                                               \
    X(zeCommandQueueCreate, CommandQueue, 0,                                                       \
      (ze_context_handle_t context, ze_device_handle_t device,                                     \
       const ze_command_queue_desc_t *desc, ze_command_queue_handle_t *command_queue),             \
      (context, device, desc, command_queue))                                                      \
    X(zeCommandQueueDestroy, CommandQueue, 1, (ze_command_queue_handle_t queue), (queue))          \
    X(zeCommandQueueExecuteCommandLists, CommandQueue, 2,                                          \
      (ze_command_queue_handle_t queue, uint32_t num_command_lists,                                \
       ze_command_list_handle_t *command_lists, ze_fence_handle_t fence),                          \
      (queue, num_command_lists, command_lists, fence))                                            \
    X(zeCommandQueueSynchronize, CommandQueue, 3,                                                  \
      (ze_command_queue_handle_t queue, uint64_t timeout), (queue, timeout))                       \
    X(zeCommandListCreate, CommandList, 0,                                                         \
      (ze_context_handle_t context, ze_device_handle_t device, const ze_command_list_desc_t *desc, \
       ze_command_list_handle_t *command_list),                                                    \
      (context, device, desc, command_list))                                                       \
    X(zeCommandListCreateImmediate, CommandList, 1,                                                \
      (ze_context_handle_t context, ze_device_handle_t device,                                     \
       const ze_command_queue_desc_t *desc, ze_command_list_handle_t *command_list),               \
      (context, device, desc, command_list))                                                       \
    X(zeCommandListDestroy, CommandList, 2, (ze_command_list_handle_t list), (list))               \
    X(zeCommandListClose, CommandList, 3, (ze_command_list_handle_t list), (list))                 \
    X(zeCommandListReset, CommandList, 4, (ze_command_list_handle_t list), (list))                 \
    X(zeCommandListAppendWriteGlobalTimestamp, CommandList, 5,                                     \
      (ze_command_list_handle_t list, uint64_t *dst, ze_event_handle_t signal,                     \
       uint32_t wait_count, ze_event_handle_t *waits),                                             \
      (list, dst, signal, wait_count, waits))                                                      \
    X(zeCommandListAppendBarrier, CommandList, 6,                                                  \
      (ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t wait_count,               \
       ze_event_handle_t *waits),                                                                  \
      (list, signal, wait_count, waits))                                                           \
    X(zeCommandListAppendMemoryRangesBarrier, CommandList, 7,                                      \
      (ze_command_list_handle_t list, uint32_t num_ranges, const size_t *sizes,                    \
       const void **ranges, ze_event_handle_t signal, uint32_t wait_count,                         \
       ze_event_handle_t *waits),                                                                  \
      (list, num_ranges, sizes, ranges, signal, wait_count, waits))                                \
    X(zeCommandListAppendMemoryCopy, CommandList, 8,                                               \
      (ze_command_list_handle_t list, void *dst, const void *src, size_t size,                     \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits),                   \
      (list, dst, src, size, signal, wait_count, waits))                                           \
    X(zeCommandListAppendMemoryFill, CommandList, 9,                                               \
      (ze_command_list_handle_t list, void *ptr, const void *pattern, size_t pattern_size,         \
       size_t size, ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits),      \
      (list, ptr, pattern, pattern_size, size, signal, wait_count, waits))                         \
    X(zeCommandListAppendMemoryCopyRegion, CommandList, 10,                                        \
      (ze_command_list_handle_t list, void *dst, const ze_copy_region_t *dst_region,               \
       uint32_t dst_pitch, uint32_t dst_slice_pitch, const void *src,                              \
       const ze_copy_region_t *src_region, uint32_t src_pitch, uint32_t src_slice_pitch,           \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits),                   \
      (list, dst, dst_region, dst_pitch, dst_slice_pitch, src, src_region, src_pitch,              \
       src_slice_pitch, signal, wait_count, waits))                                                \
    X(zeCommandListAppendMemoryCopyFromContext, CommandList, 11,                                   \
      (ze_command_list_handle_t list, void *dst, ze_context_handle_t src_context, const void *src, \
       size_t size, ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits),      \
      (list, dst, src_context, src, size, signal, wait_count, waits))                              \
    X(zeCommandListAppendMemoryPrefetch, CommandList, 16,                                          \
      (ze_command_list_handle_t list, const void *ptr, size_t size), (list, ptr, size))            \
    X(zeCommandListAppendMemAdvise, CommandList, 17,                                               \
      (ze_command_list_handle_t list, ze_device_handle_t device, const void *ptr, size_t size,     \
       ze_memory_advice_t advice),                                                                 \
      (list, device, ptr, size, advice))                                                           \
    X(zeCommandListAppendSignalEvent, CommandList, 18,                                             \
      (ze_command_list_handle_t list, ze_event_handle_t event), (list, event))                     \
    X(zeCommandListAppendWaitOnEvents, CommandList, 19,                                            \
      (ze_command_list_handle_t list, uint32_t num_events, ze_event_handle_t *events),             \
      (list, num_events, events))                                                                  \
    X(zeCommandListAppendEventReset, CommandList, 20,                                              \
      (ze_command_list_handle_t list, ze_event_handle_t event), (list, event))                     \
    X(zeCommandListAppendQueryKernelTimestamps, CommandList, 21,                                   \
      (ze_command_list_handle_t list, uint32_t num_events, ze_event_handle_t *events, void *dst,   \
       const size_t *offsets, ze_event_handle_t signal, uint32_t wait_count,                       \
       ze_event_handle_t *waits),                                                                  \
      (list, num_events, events, dst, offsets, signal, wait_count, waits))                         \
    X(zeCommandListAppendLaunchKernel, CommandList, 22,                                            \
      (ze_command_list_handle_t list, ze_kernel_handle_t kernel, const ze_group_count_t *groups,   \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits),                   \
      (list, kernel, groups, signal, wait_count, waits))                                           \
    X(zeCommandListAppendLaunchCooperativeKernel, CommandList, 23,                                 \
      (ze_command_list_handle_t list, ze_kernel_handle_t kernel, const ze_group_count_t *groups,   \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits),                   \
      (list, kernel, groups, signal, wait_count, waits))                                           \
    X(zeCommandListAppendLaunchKernelIndirect, CommandList, 24,                                    \
      (ze_command_list_handle_t list, ze_kernel_handle_t kernel, const ze_group_count_t *groups,   \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits),                   \
      (list, kernel, groups, signal, wait_count, waits))                                           \
    X(zeCommandListAppendLaunchMultipleKernelsIndirect, CommandList, 25,                           \
      (ze_command_list_handle_t list, uint32_t num_kernels, ze_kernel_handle_t *kernels,           \
       const uint32_t *count, const ze_group_count_t *groups, ze_event_handle_t signal,            \
       uint32_t wait_count, ze_event_handle_t *waits),                                             \
      (list, num_kernels, kernels, count, groups, signal, wait_count, waits))                      \
    X(zeFenceCreate, Fence, 0,                                                                     \
      (ze_command_queue_handle_t queue, const ze_fence_desc_t *desc, ze_fence_handle_t *fence),    \
      (queue, desc, fence))                                                                        \
    X(zeFenceDestroy, Fence, 1, (ze_fence_handle_t fence), (fence))                                \
    X(zeFenceHostSynchronize, Fence, 2, (ze_fence_handle_t fence, uint64_t timeout),               \
      (fence, timeout))                                                                            \
    X(zeFenceQueryStatus, Fence, 3, (ze_fence_handle_t fence), (fence))                            \
    X(zeFenceReset, Fence, 4, (ze_fence_handle_t fence), (fence))                                  \
    X(zeEventPoolCreate, EventPool, 0,                                                             \
      (ze_context_handle_t context, const ze_event_pool_desc_t *desc, uint32_t num_devices,        \
       ze_device_handle_t *devices, ze_event_pool_handle_t *event_pool),                           \
      (context, desc, num_devices, devices, event_pool))                                           \
    X(zeEventPoolDestroy, EventPool, 1, (ze_event_pool_handle_t pool), (pool))                     \
    X(zeEventCreate, Event, 0,                                                                     \
      (ze_event_pool_handle_t pool, const ze_event_desc_t *desc, ze_event_handle_t *event),        \
      (pool, desc, event))                                                                         \
    X(zeEventDestroy, Event, 1, (ze_event_handle_t event), (event))                                \
    X(zeEventHostSignal, Event, 2, (ze_event_handle_t event), (event))                             \
    X(zeEventHostSynchronize, Event, 3, (ze_event_handle_t event, uint64_t timeout),               \
      (event, timeout))                                                                            \
    X(zeEventQueryStatus, Event, 4, (ze_event_handle_t event), (event))                            \
    X(zeEventHostReset, Event, 5, (ze_event_handle_t event), (event))                              \
    X(zeEventQueryKernelTimestamp, Event, 6,                                                       \
      (ze_event_handle_t event, ze_kernel_timestamp_result_t * dst), (event, dst))                 \
    X(zeEventQueryTimestampsExp, EventExp, 0,                                                      \
      (ze_event_handle_t event, ze_device_handle_t device, uint32_t *count,                        \
       ze_kernel_timestamp_result_t *timestamps),                                                  \
      (event, device, count, timestamps))                                                          \
    X(zeModuleCreate, Module, 0,                                                                   \
      (ze_context_handle_t context, ze_device_handle_t device, const ze_module_desc_t *desc,       \
       ze_module_handle_t *module, ze_module_build_log_handle_t *build_log),                       \
      (context, device, desc, module, build_log))                                                  \
    X(zeModuleDestroy, Module, 1, (ze_module_handle_t module), (module))                           \
    X(zeModuleGetNativeBinary, Module, 3,                                                          \
      (ze_module_handle_t module, size_t *size, uint8_t *module_native_binary),                    \
      (module, size, module_native_binary))                                                        \
    X(zeModuleGetGlobalPointer, Module, 4,                                                         \
      (ze_module_handle_t module, const char *name, size_t *size, void **out),                     \
      (module, name, size, out))                                                                   \
    X(zeModuleGetKernelNames, Module, 5,                                                           \
      (ze_module_handle_t module, uint32_t *count, const char **names), (module, count, names))    \
    X(zeModuleGetProperties, Module, 6,                                                            \
      (ze_module_handle_t module, ze_module_properties_t * properties), (module, properties))      \
    X(zeModuleGetFunctionPointer, Module, 7,                                                       \
      (ze_module_handle_t module, const char *name, void **out), (module, name, out))              \
    X(zeModuleBuildLogDestroy, ModuleBuildLog, 0, (ze_module_build_log_handle_t log), (log))       \
    X(zeModuleBuildLogGetString, ModuleBuildLog, 1,                                                \
      (ze_module_build_log_handle_t log, size_t *size, char *build_log), (log, size, build_log))   \
    X(zeKernelCreate, Kernel, 0,                                                                   \
      (ze_module_handle_t module, const ze_kernel_desc_t *desc, ze_kernel_handle_t *kernel),       \
      (module, desc, kernel))                                                                      \
    X(zeKernelDestroy, Kernel, 1, (ze_kernel_handle_t kernel), (kernel))                           \
    X(zeKernelSetCacheConfig, Kernel, 2,                                                           \
      (ze_kernel_handle_t kernel, ze_cache_config_flags_t flags), (kernel, flags))                 \
    X(zeKernelSetGroupSize, Kernel, 3,                                                             \
      (ze_kernel_handle_t kernel, uint32_t group_size_x, uint32_t group_size_y,                    \
       uint32_t group_size_z),                                                                     \
      (kernel, group_size_x, group_size_y, group_size_z))                                          \
    X(zeKernelSuggestGroupSize, Kernel, 4,                                                         \
      (ze_kernel_handle_t kernel, uint32_t global_size_x, uint32_t global_size_y,                  \
       uint32_t global_size_z, uint32_t *group_size_x, uint32_t *group_size_y,                     \
       uint32_t *group_size_z),                                                                    \
      (kernel, global_size_x, global_size_y, global_size_z, group_size_x, group_size_y,            \
       group_size_z))                                                                              \
    X(zeKernelSuggestMaxCooperativeGroupCount, Kernel, 5,                                          \
      (ze_kernel_handle_t kernel, uint32_t *count), (kernel, count))                               \
    X(zeKernelSetArgumentValue, Kernel, 6,                                                         \
      (ze_kernel_handle_t kernel, uint32_t arg_index, size_t arg_size, const void *arg_value),     \
      (kernel, arg_index, arg_size, arg_value))                                                    \
    X(zeKernelSetIndirectAccess, Kernel, 7,                                                        \
      (ze_kernel_handle_t kernel, ze_kernel_indirect_access_flags_t flags), (kernel, flags))       \
    X(zeKernelGetIndirectAccess, Kernel, 8,                                                        \
      (ze_kernel_handle_t kernel, ze_kernel_indirect_access_flags_t * flags), (kernel, flags))     \
    X(zeKernelGetSourceAttributes, Kernel, 9,                                                      \
      (ze_kernel_handle_t kernel, uint32_t *size, char **text), (kernel, size, text))              \
    X(zeKernelGetProperties, Kernel, 10,                                                           \
      (ze_kernel_handle_t kernel, ze_kernel_properties_t * properties), (kernel, properties))      \
    X(zeKernelGetName, Kernel, 11, (ze_kernel_handle_t kernel, size_t *size, char *name),          \
      (kernel, size, name))                                                                        \
    X(zeMemAllocShared, Mem, 0,                                                                    \
      (ze_context_handle_t context, const ze_device_mem_alloc_desc_t *device_desc,                 \
       const ze_host_mem_alloc_desc_t *host_desc, size_t size, size_t alignment,                   \
       ze_device_handle_t device, void **out),                                                     \
      (context, device_desc, host_desc, size, alignment, device, out))                             \
    X(zeMemAllocDevice, Mem, 1,                                                                    \
      (ze_context_handle_t context, const ze_device_mem_alloc_desc_t *device_desc, size_t size,    \
       size_t alignment, ze_device_handle_t device, void **out),                                   \
      (context, device_desc, size, alignment, device, out))                                        \
    X(zeMemAllocHost, Mem, 2,                                                                      \
      (ze_context_handle_t context, const ze_host_mem_alloc_desc_t *host_desc, size_t size,        \
       size_t alignment, void **out),                                                              \
      (context, host_desc, size, alignment, out))                                                  \
    X(zeMemFree, Mem, 3, (ze_context_handle_t context, void *ptr), (context, ptr))                 \
    X(zeMemFreeExt, Mem, 9,                                                                        \
      (ze_context_handle_t context, const ze_memory_free_ext_desc_t *desc, void *ptr),             \
      (context, desc, ptr))                                                                        \
    X(zeMemGetAllocProperties, Mem, 4,                                                             \
      (ze_context_handle_t context, const void *ptr,                                               \
       ze_memory_allocation_properties_t *properties, ze_device_handle_t *device),                 \
      (context, ptr, properties, device))                                                          \
    X(zeMemGetAddressRange, Mem, 5,                                                                \
      (ze_context_handle_t context, const void *ptr, void **base, size_t *size),                   \
      (context, ptr, base, size))

/* Older loaders lack these: look them up, and do without. */
#define ZE_FUNCTIONS_1_6(X)                                                                        \
    X(zeDriverGetLastErrorDescription, Driver, 6, (ze_driver_handle_t driver, const char **text),  \
      (driver, text))                                                                              \
    X(zeEventQueryKernelTimestampsExt, Event, 7,                                                   \
      (ze_event_handle_t event, ze_device_handle_t device, uint32_t *count,                        \
       ze_event_query_kernel_timestamps_results_ext_properties_t *results),                        \
      (event, device, count, results))                                                             \
    X(zeCommandListHostSynchronize, CommandList, 28,                                               \
      (ze_command_list_handle_t list, uint64_t timeout), (list, timeout))

#define ZE_FUNCTIONS_1_7(X)                                                                        \
    X(zeDeviceGetRootDevice, Device, 18, (ze_device_handle_t device, ze_device_handle_t * root),   \
      (device, root))

#define ZE_FUNCTIONS_1_9(X)                                                                        \
    X(zeCommandListImmediateAppendCommandListsExp, CommandListExp, 1,                              \
      (ze_command_list_handle_t list, uint32_t num_command_lists,                                  \
       ze_command_list_handle_t *command_lists, ze_event_handle_t signal, uint32_t wait_count,     \
       ze_event_handle_t *waits),                                                                  \
      (list, num_command_lists, command_lists, signal, wait_count, waits))

#define ZE_FUNCTIONS_1_10(X)                                                                       \
    X(zeInitDrivers, Global, 1,                                                                    \
      (uint32_t *count, ze_driver_handle_t *drivers, ze_init_driver_type_desc_t *desc),            \
      (count, drivers, desc))

#define ZE_FUNCTIONS_1_15(X)                                                                       \
    X(zeEventCounterBasedCreate, Event, 11,                                                        \
      (ze_context_handle_t context, ze_device_handle_t device,                                     \
       const ze_event_counter_based_desc_t *desc, ze_event_handle_t *event),                       \
      (context, device, desc, event))

#define ZE_FUNCTIONS(X)                                                                            \
    ZE_FUNCTIONS_1_4(X)                                                                            \
    ZE_FUNCTIONS_1_6(X)                                                                            \
    ZE_FUNCTIONS_1_7(X) ZE_FUNCTIONS_1_9(X) ZE_FUNCTIONS_1_10(X) ZE_FUNCTIONS_1_15(X)

#endif
