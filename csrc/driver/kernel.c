/* Kernel handles: a function with the arguments and group size of its next launch. */
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "strict.h"

#define SUGGESTED_GROUP_SIZE 256u

static uint32_t group_size_limit(const Function *function) {
    return MIN(function->max_group_size, function->module->device->compute.maxTotalGroupSize);
}

ze_result_t zeKernelCreate(Module *module, const ze_kernel_desc_t *desc, Kernel **out) {
    CLEAR_RESULT(out);
    REQUIRE_HANDLE(module);
    REQUIRE_POINTER(desc);
    REQUIRE_POINTER(desc->pKernelName);
    Function *function = module_find_function(module, desc->pKernelName);
    REQUIRE(function, INVALID_KERNEL_NAME, "the module has no kernel named %s", desc->pKernelName);
    Kernel *kernel = calloc(1, sizeof *kernel + function->signature->block_size);
    if (!kernel)
        return OUT_OF_MEMORY();
    kernel->function = function;
    kernel->unset_count = function->signature->argument_count;
    for (int axis = 0; axis < 3; axis++)
        kernel->group_size[axis] = MAX(function->signature->required_group_size[axis], 1);
    retain(&module->references);
    module->kernel_count++;
    *out = kernel;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelDestroy(Kernel *kernel) {
    REQUIRE_HANDLE(kernel);
    kernel->function->module->kernel_count--;
    module_release(kernel->function->module);
    free(kernel);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelSetGroupSize(Kernel *kernel, uint32_t x, uint32_t y, uint32_t z) {
    REQUIRE_HANDLE(kernel);
    const ze_device_compute_properties_t *device = &kernel->function->module->device->compute;
    const uint32_t *required = kernel->function->signature->required_group_size;
    uint32_t limit = group_size_limit(kernel->function);
    REQUIRE(x && y && z, INVALID_ARGUMENT, "group size %u x %u x %u is empty", x, y, z);
    REQUIRE(x <= device->maxGroupSizeX && y <= device->maxGroupSizeY &&
                z <= device->maxGroupSizeZ && (uint64_t)x * y * z <= limit,
            INVALID_GROUP_SIZE_DIMENSION,
            "group size %u x %u x %u exceeds the limit of %u x %u x %u, with %u in all", x, y, z,
            device->maxGroupSizeX, device->maxGroupSizeY, device->maxGroupSizeZ, limit);
    REQUIRE(!required[0] || (x == required[0] && y == required[1] && z == required[2]),
            INVALID_GROUP_SIZE_DIMENSION, "the kernel requires group size %u x %u x %u",
            required[0], required[1], required[2]);
    kernel->group_size[0] = x;
    kernel->group_size[1] = y;
    kernel->group_size[2] = z;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelSuggestGroupSize(Kernel *kernel, uint32_t global_x, uint32_t global_y,
                                     uint32_t global_z, uint32_t *x, uint32_t *y, uint32_t *z) {
    REQUIRE_HANDLE(kernel);
    REQUIRE(x && y && z, INVALID_NULL_POINTER, "a group size pointer is null");
    REQUIRE(global_x && global_y && global_z, INVALID_GLOBAL_WIDTH_DIMENSION,
            "the global size is empty");
    const ze_device_compute_properties_t *device = &kernel->function->module->device->compute;
    const uint32_t *required = kernel->function->signature->required_group_size;
    const uint32_t global[] = {global_x, global_y, global_z};
    const uint32_t limits[] = {device->maxGroupSizeX, device->maxGroupSizeY, device->maxGroupSizeZ};
    uint32_t *suggested[] = {x, y, z};
    uint32_t room = MIN(group_size_limit(kernel->function), SUGGESTED_GROUP_SIZE);
    for (int axis = 0; axis < 3; axis++) {
        uint32_t size = MIN(room, limits[axis]);
        while (global[axis] % size)
            size--;
        room /= size;
        *suggested[axis] = required[0] ? required[axis] : size;
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t check_argument(const Argument *argument, uint32_t index, size_t size,
                                  const void *value) {
    if (argument->kind == ARGUMENT_LOCAL) {
        REQUIRE(!value && size > 0 && size <= UINT32_MAX, INVALID_KERNEL_ARGUMENT_SIZE,
                "argument %u is local memory: give its size and a null value", index);
        return ZE_RESULT_SUCCESS;
    }
    bool is_null_pointer = !value && argument->kind == ARGUMENT_POINTER;
    REQUIRE(size == argument->size || is_null_pointer, INVALID_KERNEL_ARGUMENT_SIZE,
            "argument %u has %u bytes, not %zu", index, argument->size, size);
    /* PTX from other compilers declares pointers as plain 64-bit values. */
    REQUIRE(value || argument->size == sizeof(void *), INVALID_NULL_POINTER,
            "argument %u needs a value", index);
    REQUIRE_IF_STRICT(!value || argument->kind != ARGUMENT_POINTER ||
                          memcmp(value, &(void *){NULL}, size),
                      INVALID_ARGUMENT,
                      "argument %u: pass a null pointer as a null value, not by address", index);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelSetArgumentValue(Kernel *kernel, uint32_t index, size_t size,
                                     const void *value) {
    REQUIRE_HANDLE(kernel);
    const Signature *signature = kernel->function->signature;
    REQUIRE(index < signature->argument_count, INVALID_KERNEL_ARGUMENT_INDEX,
            "there is no argument %u; kernel %.200s has %u", index, signature->name,
            signature->argument_count);
    const Argument *argument = &signature->arguments[index];
    TRY(check_argument(argument, index, size, value));
    uint64_t word = argument->kind == ARGUMENT_LOCAL ? size : 0;
    char *slot = kernel->block + argument->offset;
    if (argument->size == sizeof word) /* the common sizes need no call */
        memcpy(slot, value ? value : &word, sizeof word);
    else if (argument->size == sizeof(uint32_t))
        memcpy(slot, value, sizeof(uint32_t));
    else
        memcpy(slot, value, argument->size);
    kernel->unset_count -= !kernel->is_set[index];
    kernel->is_set[index] = true;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelSetIndirectAccess(Kernel *kernel, ze_kernel_indirect_access_flags_t flags) {
    REQUIRE_HANDLE(kernel);
    /* All memory is resident. But strict mode's device addresses on the CPU are stand-ins, which
     * only the driver can resolve. */
    REQUIRE_IF_STRICT(!(flags & ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE) ||
                          kernel->function->module->device->backend->offload,
                      UNSUPPORTED_FEATURE,
                      "on the CPU, stored pointers can only lead to host and shared memory");
    kernel->indirect_access = flags;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelGetIndirectAccess(Kernel *kernel, ze_kernel_indirect_access_flags_t *flags) {
    REQUIRE_HANDLE(kernel);
    REQUIRE_POINTER(flags);
    *flags = kernel->indirect_access;
    return ZE_RESULT_SUCCESS;
}

/* It states a preference, and the back ends divide their caches by themselves. */
ze_result_t zeKernelSetCacheConfig(Kernel *kernel, ze_cache_config_flags_t flags) {
    REQUIRE_HANDLE(kernel);
    REQUIRE(flags <= (ZE_CACHE_CONFIG_FLAG_LARGE_SLM | ZE_CACHE_CONFIG_FLAG_LARGE_DATA),
            INVALID_ENUMERATION, "unknown cache flags %#x", flags);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelGetSourceAttributes(Kernel *kernel, uint32_t *size, char **text) {
    REQUIRE_HANDLE(kernel);
    REQUIRE_POINTER(size);
    Buffer attributes = {0};
    size_t length = *size;
    signature_print_attributes(kernel->function->signature, &attributes);
    ze_result_t result = attributes.failed ? OUT_OF_MEMORY()
                                           : write_string(attributes.size ? attributes.data : "",
                                                          &length, text ? *text : NULL);
    *size = (uint32_t)length;
    buffer_free(&attributes);
    return result;
}

ze_result_t zeKernelGetProperties(Kernel *kernel, ze_kernel_properties_t *properties) {
    REQUIRE_HANDLE(kernel);
    REQUIRE_POINTER(properties);
    const Function *function = kernel->function;
    const Signature *signature = function->signature;
    uint32_t width = signature->required_sub_group_size;
    width = width ? width : function->module->device->properties.physicalEUSimdWidth;
    *properties = (ze_kernel_properties_t){
        .stype = properties->stype,
        .pNext = properties->pNext,
        .numKernelArgs = signature->argument_count,
        .requiredGroupSizeX = signature->required_group_size[0],
        .requiredGroupSizeY = signature->required_group_size[1],
        .requiredGroupSizeZ = signature->required_group_size[2],
        .requiredSubgroupSize = signature->required_sub_group_size,
        .maxSubgroupSize = width,
        .maxNumSubgroups = group_size_limit(function) / width,
        .localMemSize = function->local_size,
        .privateMemSize = function->private_size,
    };
    identify(properties->uuid.kid, signature->name);
    ze_kernel_preferred_group_size_properties_t *preferred =
        find_record(properties->pNext, ZE_STRUCTURE_TYPE_KERNEL_PREFERRED_GROUP_SIZE_PROPERTIES);
    if (preferred)
        preferred->preferredMultiple = width;
    ze_kernel_max_group_size_properties_ext_t *largest =
        find_record(properties->pNext, ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES);
    if (largest)
        largest->maxGroupSize = group_size_limit(function);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelGetName(Kernel *kernel, size_t *size, char *name) {
    REQUIRE_HANDLE(kernel);
    return write_string(kernel->function->signature->name, size, name);
}
