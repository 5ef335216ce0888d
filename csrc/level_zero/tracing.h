/* What the tracer needs beyond level_zero.h: the interface of the loader's tracing layer, and the
 * functions that it looks into although neither the driver nor the binding has them. */
#ifndef DNNL_LZ_LEVEL_ZERO_TRACING_H
#define DNNL_LZ_LEVEL_ZERO_TRACING_H

#include "structs.h"

typedef struct _ze_image_handle_t *ze_image_handle_t;
typedef struct _ze_physical_mem_handle_t *ze_physical_mem_handle_t;
typedef struct _ze_graph_handle_t *ze_graph_handle_t;
typedef struct _zel_tracer_handle_t *zel_tracer_handle_t;
typedef struct _ze_image_region_t ze_image_region_t;

enum {
    ZE_COMMAND_LIST_FLAG_EXP_CLONEABLE = 1 << 4,
    ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_LIST_EXP_DESC = 0x00020016,
    ZEL_STRUCTURE_TYPE_TRACER_DESC = 0x1,
    ZEL_REGISTER_PROLOGUE = 0,
    ZEL_REGISTER_EPILOGUE = 1,
};

typedef struct {
    uint32_t groupSizeX;
    uint32_t groupSizeY;
    uint32_t groupSizeZ;
} ze_group_size_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
    size_t size;
} ze_physical_mem_desc_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    void *pUserData;
} zel_tracer_desc_t;

/* What zelGetTracerApiProcAddrTable fills. */
typedef struct {
    ze_result_t (*pfnCreate)(const zel_tracer_desc_t *desc, zel_tracer_handle_t *tracer);
    void *pfnDestroy;
    void *pfnSetPrologues;
    void *pfnSetEpilogues;
    ze_result_t (*pfnSetEnabled)(zel_tracer_handle_t tracer, ze_bool_t enable);
} zel_tracer_dditable_t;

/* `arguments` is a struct with a pointer to each argument, which a prologue may change. */
typedef void zel_callback_t(void *arguments, ze_result_t result, void *user, void **instance);
/* The type of zelTracer<function>RegisterCallback. */
typedef ze_result_t zel_register_t(zel_tracer_handle_t tracer, int when, zel_callback_t *callback);

/* A list of X(name, parameters). */
#define ZE_OBSERVED_FUNCTIONS(X)                                                                   \
    X(zeCommandListAppendLaunchKernelWithParameters,                                               \
      (ze_command_list_handle_t list, ze_kernel_handle_t kernel, const ze_group_count_t *groups,   \
       const void *next, ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits)) \
    X(zeCommandListAppendLaunchKernelWithArguments,                                                \
      (ze_command_list_handle_t list, ze_kernel_handle_t kernel, ze_group_count_t groups,          \
       ze_group_size_t group_size, void **values, const void *next, ze_event_handle_t signal,      \
       uint32_t wait_count, ze_event_handle_t *waits))                                             \
    X(zeCommandListAppendMemoryCopyWithParameters,                                                 \
      (ze_command_list_handle_t list, void *dst, const void *src, size_t size, const void *next,   \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits))                   \
    X(zeCommandListAppendMemoryFillWithParameters,                                                 \
      (ze_command_list_handle_t list, void *ptr, const void *pattern, size_t pattern_size,         \
       size_t size, const void *next, ze_event_handle_t signal, uint32_t wait_count,               \
       ze_event_handle_t *waits))                                                                  \
    X(zeCommandListAppendImageCopy,                                                                \
      (ze_command_list_handle_t list, ze_image_handle_t dst, ze_image_handle_t src,                \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits))                   \
    X(zeCommandListAppendImageCopyRegion,                                                          \
      (ze_command_list_handle_t list, ze_image_handle_t dst, ze_image_handle_t src,                \
       const ze_image_region_t *dst_region, const ze_image_region_t *src_region,                   \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits))                   \
    X(zeCommandListAppendImageCopyToMemory,                                                        \
      (ze_command_list_handle_t list, void *dst, ze_image_handle_t src,                            \
       const ze_image_region_t *region, ze_event_handle_t signal, uint32_t wait_count,             \
       ze_event_handle_t *waits))                                                                  \
    X(zeCommandListAppendImageCopyFromMemory,                                                      \
      (ze_command_list_handle_t list, ze_image_handle_t dst, const void *src,                      \
       const ze_image_region_t *region, ze_event_handle_t signal, uint32_t wait_count,             \
       ze_event_handle_t *waits))                                                                  \
    X(zeCommandListAppendImageCopyToMemoryExt,                                                     \
      (ze_command_list_handle_t list, void *dst, ze_image_handle_t src,                            \
       const ze_image_region_t *region, uint32_t pitch, uint32_t slice_pitch,                      \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits))                   \
    X(zeCommandListAppendImageCopyFromMemoryExt,                                                   \
      (ze_command_list_handle_t list, ze_image_handle_t dst, const void *src,                      \
       const ze_image_region_t *region, uint32_t pitch, uint32_t slice_pitch,                      \
       ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits))                   \
    X(zeCommandListImmediateAppendCommandListsWithParameters,                                      \
      (ze_command_list_handle_t list, uint32_t num_command_lists,                                  \
       ze_command_list_handle_t *command_lists, const void *next, ze_event_handle_t signal,        \
       uint32_t wait_count, ze_event_handle_t *waits))                                             \
    X(zeCommandListBeginGraphCaptureExt, (ze_command_list_handle_t list, const void *next))        \
    X(zeCommandListBeginCaptureIntoGraphExt,                                                       \
      (ze_command_list_handle_t list, ze_graph_handle_t graph, const void *next))                  \
    X(zeCommandListEndGraphCaptureExt,                                                             \
      (ze_command_list_handle_t list, const void *next, ze_graph_handle_t *graph))                 \
    X(zeDeviceSynchronize, (ze_device_handle_t device))                                            \
    X(zePhysicalMemCreate, (ze_context_handle_t context, ze_device_handle_t device,                \
                            ze_physical_mem_desc_t * desc, ze_physical_mem_handle_t * out))        \
    X(zePhysicalMemDestroy, (ze_context_handle_t context, ze_physical_mem_handle_t ptr))

#endif
