/* Recording kernel launches. */
#include <string.h>

#include "backend.h"
#include "list.h"
#include "strict.h"

typedef struct {
    const Kernel *kernel;
    uint32_t groups[3];
} Request;

typedef struct {
    uint32_t kernel_count;
    Kernel **kernels;
    const uint32_t *count; /* NULL to launch them all */
    const ze_group_count_t *groups;
} IndirectRequest;

static ze_result_t check_kernel(const List *list, const Kernel *kernel) {
    const Module *module = kernel->function->module;
    const Signature *signature = kernel->function->signature;
    REQUIRE(module->device == list->device, INVALID_ARGUMENT,
            "the kernel and the list belong to different devices");
    /* Level Zero forbids it, but programs that grew up on Intel's driver rely on it. */
    REQUIRE_IF_STRICT(module->context == list->context, INVALID_ARGUMENT,
                      "the kernel and the list belong to different contexts");
    REQUIRE(list->group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE,
            INVALID_COMMAND_LIST_TYPE, "queue group %u only copies; it cannot run kernels",
            list->ordinal);
    for (uint32_t i = 0; kernel->unset_count && i < signature->argument_count; i++)
        REQUIRE(kernel->is_set[i], INVALID_ARGUMENT, "argument %u of kernel %.200s is not set", i,
                signature->name);
    return ZE_RESULT_SUCCESS;
}

ze_result_t launch_check_grid(const Launch *launch) {
    const Device *device = launch->function->module->device;
    const uint32_t limits[] = {device->compute.maxGroupCountX, device->compute.maxGroupCountY,
                               device->compute.maxGroupCountZ};
    uint64_t total = 1;
    for (int axis = 0; axis < 3; axis++) {
        uint64_t groups = launch->groups[axis], items = groups * launch->group_size[axis];
        REQUIRE(groups > 0 && groups <= limits[axis], INVALID_GLOBAL_WIDTH_DIMENSION,
                "%zu groups along axis %d; the device takes 1 to %u", (size_t)groups, axis,
                limits[axis]);
        uint32_t cluster = launch->function->signature->cluster_size[axis];
        REQUIRE(!cluster || groups % cluster == 0, INVALID_GLOBAL_WIDTH_DIMENSION,
                "%zu groups along axis %d make no whole clusters of %u", (size_t)groups, axis,
                cluster);
        REQUIRE(!__builtin_mul_overflow(total, items, &total), INVALID_GLOBAL_WIDTH_DIMENSION,
                "the launch has 2^64 work-items or more");
        REQUIRE_IF_STRICT(items <= UINT32_MAX, INVALID_GLOBAL_WIDTH_DIMENSION,
                          "%zu work-items along axis %d overflow 32 bits", (size_t)items, axis);
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t measure_local_arguments(const Kernel *kernel, uint32_t *out) {
    const Function *function = kernel->function;
    const Signature *signature = function->signature;
    uint64_t total = 0, size;
    for (uint32_t i = 0; signature->local_count && i < signature->argument_count; i++) {
        if (signature->arguments[i].kind != ARGUMENT_LOCAL)
            continue;
        memcpy(&size, kernel->block + signature->arguments[i].offset, sizeof size);
        total = align_up(total, LOCAL_ALIGNMENT) + size;
    }
    uint32_t limit = function->module->device->compute.maxSharedLocalMemory;
    REQUIRE(total + function->local_size <= limit, OUT_OF_DEVICE_MEMORY,
            "the launch needs %zu bytes of local memory; the device has %u",
            (size_t)(total + function->local_size), limit);
    *out = (uint32_t)total;
    return ZE_RESULT_SUCCESS;
}

/* Strict mode: checks a pointer argument, notes its whole allocation as accessed, and replaces
 * the caller's address with that of the bytes. */
static ze_result_t resolve_pointer(List *list, const Function *function, uint32_t index,
                                   char *block) {
    const Argument *argument = &function->signature->arguments[index];
    const Offload *offload = list->device->backend->offload;
    Allocation allocation;
    char *pointer;
    memcpy(&pointer, block + argument->offset, sizeof pointer);
    if (!pointer)
        return ZE_RESULT_SUCCESS;
    if (!context_find(list->context, pointer, &allocation)) {
        REQUIRE_IF_STRICT(offload && offload->locate(list->device, pointer) != PLACE_PAGEABLE,
                          INVALID_ARGUMENT, "argument %u lies in no allocation of this context",
                          index);
        return ZE_RESULT_SUCCESS;
    }
    REQUIRE_IF_STRICT(
        allocation.size <= ARC_MAX_ALLOCATION || function->module->allows_large_buffers,
        INVALID_ARGUMENT,
        "argument %u lies in an allocation over 4 GB; build the module with " LARGE_BUFFER_FLAG,
        index);
    pointer = allocation.backing + (pointer - allocation.base);
    memcpy(block + argument->offset, &pointer, sizeof pointer);
    return list_note_access(list, linear_region(allocation.base, allocation.size), &allocation,
                            argument->is_written);
}

static inline ze_result_t add_command(List *list, const Launch *launch, const char *block,
                                      Command **out) {
    size_t size = launch->function->signature->block_size;
    Command *command = command_add(&list->recording->commands, COMMAND_LAUNCH, size);
    if (!command)
        return OUT_OF_MEMORY();
    command->launch = *launch;
    memcpy(command->payload, block, size);
    retain(&launch->function->module->references);
    *out = command;
    return ZE_RESULT_SUCCESS;
}

/* For the launches whose arguments do not reach the device as they were set. */
static ze_result_t add_translated_command(List *list, const Launch *launch, const char *block,
                                          Command **out) {
    const Signature *signature = launch->function->signature;
    char resolved[MAX_ARGUMENT_BYTES];
    memcpy(resolved, block, signature->block_size);
    for (uint32_t i = 0; strict_mode && i < signature->argument_count; i++)
        if (signature->arguments[i].kind == ARGUMENT_POINTER)
            TRY(resolve_pointer(list, launch->function, i, resolved));
    if (signature->has_tensor_maps)
        TRY(list->device->backend->encode_maps(launch->function, resolved));
    return add_command(list, launch, resolved, out);
}

static inline ze_result_t add_launch(List *list, const Request *request, Command **out) {
    const Kernel *kernel = request->kernel;
    Launch launch = {.function = kernel->function};
    memcpy(launch.groups, request->groups, sizeof launch.groups);
    memcpy(launch.group_size, kernel->group_size, sizeof launch.group_size);
    TRY(check_kernel(list, kernel));
    TRY(launch_check_grid(&launch));
    TRY(measure_local_arguments(kernel, &launch.local_size));
    bool is_translated = strict_mode || kernel->function->signature->has_tensor_maps;
    return (is_translated ? add_translated_command : add_command)(list, &launch, kernel->block,
                                                                  out);
}

static ze_result_t record_launch(List *list, const void *request) {
    Command *command;
    return add_launch(list, request, &command);
}

ze_result_t zeCommandListAppendLaunchKernel(List *list, Kernel *kernel,
                                            const ze_group_count_t *groups, Event *signal,
                                            uint32_t wait_count, Event **waits) {
    REQUIRE_HANDLE(kernel);
    REQUIRE_POINTER(groups);
    Request request = {kernel, {groups->groupCountX, groups->groupCountY, groups->groupCountZ}};
    return list_append(list, (Dependencies){signal, wait_count, waits, false}, record_launch,
                       &request);
}

/* No back end promises that two groups run at the same time. */
ze_result_t zeKernelSuggestMaxCooperativeGroupCount(Kernel *kernel, uint32_t *count) {
    REQUIRE_HANDLE(kernel);
    REQUIRE_POINTER(count);
    *count = 1;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListAppendLaunchCooperativeKernel(List *list, Kernel *kernel,
                                                       const ze_group_count_t *groups,
                                                       Event *signal, uint32_t wait_count,
                                                       Event **waits) {
    REQUIRE_POINTER(groups);
    REQUIRE(groups->groupCountX <= 1 && groups->groupCountY <= 1 && groups->groupCountZ <= 1,
            INVALID_GLOBAL_WIDTH_DIMENSION, "a cooperative launch can have only one group");
    return zeCommandListAppendLaunchKernel(list, kernel, groups, signal, wait_count, waits);
}

static ze_result_t add_indirect_launch(List *list, const IndirectRequest *request, uint32_t index) {
    IndirectLaunch indirect = {.index = index};
    Command *command;
    REQUIRE_HANDLE(request->kernels[index]);
    if (request->count)
        TRY(list_add_operand(list, request->count, sizeof *request->count, false, &indirect.count));
    /* From the start of the array, whose allocation must hold all of it. */
    TRY(list_add_operand(list, request->groups, (index + (size_t)1) * sizeof *request->groups,
                         false, &indirect.groups));
    indirect.groups.address = (ze_group_count_t *)indirect.groups.address + index;
    const uint32_t *cluster = request->kernels[index]->function->signature->cluster_size;
    Request least = {request->kernels[index],
                     {MAX(cluster[0], 1), MAX(cluster[1], 1), MAX(cluster[2], 1)}};
    TRY(add_launch(list, &least, &command));
    indirect.launch = command->launch;
    command->indirect = indirect;
    command->kind = COMMAND_INDIRECT_LAUNCH;
    command->blocks = true;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t record_indirect_launches(List *list, const void *operation) {
    const IndirectRequest *request = operation;
    for (uint32_t i = 0; i < request->kernel_count; i++)
        TRY(add_indirect_launch(list, request, i));
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListAppendLaunchKernelIndirect(List *list, Kernel *kernel,
                                                    const ze_group_count_t *groups, Event *signal,
                                                    uint32_t wait_count, Event **waits) {
    REQUIRE_POINTER(groups);
    IndirectRequest request = {1, &kernel, NULL, groups};
    return list_append(list, (Dependencies){signal, wait_count, waits, false},
                       record_indirect_launches, &request);
}

ze_result_t zeCommandListAppendLaunchMultipleKernelsIndirect(
    List *list, uint32_t kernel_count, Kernel **kernels, const uint32_t *count,
    const ze_group_count_t *groups, Event *signal, uint32_t wait_count, Event **waits) {
    REQUIRE_POINTER(kernels);
    REQUIRE_POINTER(count);
    REQUIRE_POINTER(groups);
    IndirectRequest request = {kernel_count, kernels, count, groups};
    return list_append(list, (Dependencies){signal, wait_count, waits, kernel_count > 1},
                       record_indirect_launches, &request);
}
