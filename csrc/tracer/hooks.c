/* What the tracer does before and after each function that it looks into. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "level_zero_arguments.h"
#include "timing.h"
#include "work.h"

typedef struct {
    const void *address;
    size_t size;
} Allocation;

static void write_allocation(const Call *call, int64_t change) {
    uint32_t number = reserve_rows(LOG_ALLOCATIONS, 1);
    if (!number)
        return;
    Row *row = row_at(number);
    row->thread = call->thread;
    row->name = text_row(program_invocation_short_name);
    row->owner = getpid();
    /* So that memory that passes from one thread to another is not counted twice. */
    row->allocation.time_ns = change < 0 ? call->start_ns : call->end_ns;
    row->allocation.change = change;
    commit_row(row, ROW_ALLOCATION);
}

static void allocated(const Call *call, const void *address, size_t size) {
    lock();
    Allocation *allocation = add_object(ALLOCATIONS, address, sizeof *allocation);
    if (allocation)
        allocation->size = size;
    unlock();
    write_allocation(call, size);
}

static void after_free(const Call *call, bool succeeded) {
    Allocation *allocation = call->kept;
    if (allocation && succeeded)
        write_allocation(call, -(int64_t)allocation->size);
    end_object(ALLOCATIONS, allocation, succeeded);
}

static void take_out(Call *call, Table table, const void *handle) {
    lock();
    call->kept = remove_object(table, handle);
    unlock();
}

static ListKind kind_of(const ze_command_list_desc_t *desc) {
    for (const ze_base_desc_t *next = desc->pNext; next; next = next->pNext)
        if ((uint32_t)next->stype == ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_LIST_EXP_DESC)
            return LIST_UNTOUCHED;
    return desc->flags & ZE_COMMAND_LIST_FLAG_EXP_CLONEABLE ? LIST_UNTOUCHED : LIST_RECORDED;
}

static Work copy_within(ze_command_list_handle_t list, void *dst, const void *src, uint64_t size) {
    ze_context_handle_t context = context_of(list);
    return copy_work(context, dst, context, src, size);
}

static uint64_t volume(const ze_copy_region_t *box) {
    return box ? (uint64_t)box->width * box->height * (box->depth ? box->depth : 1) : 0;
}

/* In the table below, A(name) is the function's argument of that name. */
#define A(name) (*arguments->name)
#define NOTHING (void)0
#define ON_SUCCESS(X, function, action) X(function, NOTHING, if (succeeded) action)
#define COMMAND(X, function, work)                                                                 \
    X(zeCommandListAppend##function,                                                               \
      before_command(call, A(list), work, &A(signal), A(wait_count), A(waits)),                    \
      after_command(call, A(list), succeeded))
#define EXECUTION(X, function, table, target)                                                      \
    X(function, before_execution(A(num_command_lists), A(command_lists)),                          \
      if (succeeded) after_execution(call, table, target, A(num_command_lists), A(command_lists)))
#define FREE(X, function)                                                                          \
    X(function, take_out(call, ALLOCATIONS, A(ptr)), after_free(call, succeeded))
#define IMAGE_COPY named_work(WORK_COPY, "image copy", 0)

/* X(function, what is done before it, what is done after it) */
/* clang-format off */
#define HOOKS(X)                                                                                   \
    COMMAND(X, LaunchKernel, launch_work(A(kernel), A(groups), NULL))                              \
    COMMAND(X, LaunchCooperativeKernel, launch_work(A(kernel), A(groups), NULL))                   \
    COMMAND(X, LaunchKernelWithParameters, launch_work(A(kernel), A(groups), NULL))                \
    COMMAND(X, LaunchKernelWithArguments, launch_work(A(kernel), &A(groups), &A(group_size)))      \
    COMMAND(X, LaunchKernelIndirect, launch_work(A(kernel), NULL, NULL))                           \
    COMMAND(X, LaunchMultipleKernelsIndirect, named_work(WORK_KERNEL, "several kernels", 0))       \
    COMMAND(X, MemoryCopy, copy_within(A(list), A(dst), A(src), A(size)))                          \
    COMMAND(X, MemoryCopyWithParameters, copy_within(A(list), A(dst), A(src), A(size)))            \
    COMMAND(X, MemoryCopyRegion, copy_within(A(list), A(dst), A(src), volume(A(dst_region))))      \
    COMMAND(X, MemoryCopyFromContext,                                                              \
            copy_work(context_of(A(list)), A(dst), A(src_context), A(src), A(size)))               \
    COMMAND(X, MemoryFill, named_work(WORK_FILL, "fill", A(size)))                                 \
    COMMAND(X, MemoryFillWithParameters, named_work(WORK_FILL, "fill", A(size)))                   \
    COMMAND(X, ImageCopy, IMAGE_COPY)                                                              \
    COMMAND(X, ImageCopyRegion, IMAGE_COPY)                                                        \
    COMMAND(X, ImageCopyToMemory, IMAGE_COPY)                                                      \
    COMMAND(X, ImageCopyToMemoryExt, IMAGE_COPY)                                                   \
    COMMAND(X, ImageCopyFromMemory, IMAGE_COPY)                                                    \
    COMMAND(X, ImageCopyFromMemoryExt, IMAGE_COPY)                                                 \
                                                                                                   \
    EXECUTION(X, zeCommandQueueExecuteCommandLists, QUEUES, A(queue))                              \
    EXECUTION(X, zeCommandListImmediateAppendCommandListsExp, LISTS, A(list))                      \
    EXECUTION(X, zeCommandListImmediateAppendCommandListsWithParameters, LISTS, A(list))           \
    ON_SUCCESS(X, zeDeviceSynchronize, collect_all())                                              \
    ON_SUCCESS(X, zeCommandQueueSynchronize, collect_all())                                        \
    ON_SUCCESS(X, zeCommandListHostSynchronize, collect_all())                                     \
    ON_SUCCESS(X, zeFenceHostSynchronize, collect_all())                                           \
    ON_SUCCESS(X, zeFenceQueryStatus, collect_all())                                               \
    ON_SUCCESS(X, zeEventHostSynchronize, collect_all())                                           \
    ON_SUCCESS(X, zeEventQueryStatus, collect_all())                                               \
                                                                                                   \
    ON_SUCCESS(X, zeCommandQueueCreate, queue_created(*A(command_queue), A(context), A(device)))   \
    ON_SUCCESS(X, zeCommandListCreate,                                                             \
               list_created(*A(command_list), A(context), A(device), kind_of(A(desc))))            \
    ON_SUCCESS(X, zeCommandListCreateImmediate,                                                    \
               list_created(*A(command_list), A(context), A(device), LIST_IMMEDIATE))              \
    ON_SUCCESS(X, zeCommandListBeginGraphCaptureExt, set_capturing(A(list), true))                 \
    ON_SUCCESS(X, zeCommandListBeginCaptureIntoGraphExt, set_capturing(A(list), true))             \
    ON_SUCCESS(X, zeCommandListEndGraphCaptureExt, set_capturing(A(list), false))                  \
    X(zeCommandListReset, before_list_reset(A(list)), if (succeeded) after_list_reset(A(list)))    \
    X(zeCommandListDestroy, before_list_destroy(call, A(list)),                                    \
      after_list_destroy(call, succeeded))                                                         \
    X(zeCommandQueueDestroy, before_queue_destroy(call, A(queue)),                                 \
      end_object(QUEUES, call->kept, succeeded))                                                   \
    X(zeContextDestroy, before_context_destroy(A(context)), NOTHING)                               \
                                                                                                   \
    ON_SUCCESS(X, zeKernelCreate, kernel_created(*A(kernel), A(desc)->pKernelName))                \
    ON_SUCCESS(X, zeKernelSetGroupSize, set_group_size(                                            \
        A(kernel), (ze_group_size_t){A(group_size_x), A(group_size_y), A(group_size_z)}))          \
    X(zeKernelDestroy, take_out(call, KERNELS, A(kernel)),                                         \
      end_object(KERNELS, call->kept, succeeded))                                                  \
                                                                                                   \
    ON_SUCCESS(X, zeMemAllocHost, allocated(call, *A(out), A(size)))                               \
    ON_SUCCESS(X, zeMemAllocDevice, allocated(call, *A(out), A(size)))                             \
    ON_SUCCESS(X, zeMemAllocShared, allocated(call, *A(out), A(size)))                             \
    ON_SUCCESS(X, zePhysicalMemCreate, allocated(call, *A(out), A(desc)->size))                    \
    FREE(X, zeMemFree)                                                                             \
    FREE(X, zeMemFreeExt)                                                                          \
    FREE(X, zePhysicalMemDestroy)
/* clang-format on */

#define DEFINE_HOOK(function, before, after)                                                       \
    static void before_##function(void *pointers, Call *call) {                                    \
        function##_arguments *arguments = pointers;                                                \
        (void)arguments, (void)call;                                                               \
        before;                                                                                    \
    }                                                                                              \
    static void after_##function(void *pointers, Call *call, bool succeeded) {                     \
        function##_arguments *arguments = pointers;                                                \
        (void)arguments, (void)call, (void)succeeded;                                              \
        after;                                                                                     \
    }
HOOKS(DEFINE_HOOK)

#define LIST_HOOK(function, before, after) {#function, before_##function, after_##function},
static const Hook hooks[] = {HOOKS(LIST_HOOK)};

const Hook *find_hook(const char *name) {
    for (size_t i = 0; i < sizeof hooks / sizeof *hooks; i++)
        if (strcmp(hooks[i].name, name) == 0)
            return &hooks[i];
    return NULL;
}
