/* The memory that a context owns. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend.h"
#include "strict.h"

#define MAX_ALIGNMENT ((size_t)1 << 30)

static Allocation *allocations_of(const Context *context) {
    return (Allocation *)context->allocations.data;
}

static size_t allocation_count(const Context *context) {
    return context->allocations.size / sizeof(Allocation);
}

/* How many allocations begin at or before `pointer`. */
static size_t rank_of(const Context *context, const void *pointer) {
    size_t low = 0, high = allocation_count(context);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)allocations_of(context)[middle].base <= (uintptr_t)pointer)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static Allocation *find_locked(const Context *context, const void *pointer) {
    size_t rank = rank_of(context, pointer);
    Allocation *nearest = rank ? &allocations_of(context)[rank - 1] : NULL;
    return nearest && (uintptr_t)pointer - (uintptr_t)nearest->base < nearest->size ? nearest
                                                                                    : NULL;
}

bool context_find(Context *context, const void *pointer, Allocation *found) {
    pthread_mutex_lock(&context->lock);
    const Allocation *allocation = find_locked(context, pointer);
    *found = allocation ? *allocation : (Allocation){0};
    pthread_mutex_unlock(&context->lock);
    return allocation != NULL;
}

static bool insert(Context *context, const Allocation *allocation) {
    pthread_mutex_lock(&context->lock);
    size_t rank = rank_of(context, allocation->base), later = allocation_count(context) - rank;
    bool has_room = buffer_extend(&context->allocations, sizeof *allocation) != NULL;
    context->allocations.failed = false;
    if (has_room) {
        Allocation *slot = &allocations_of(context)[rank];
        memmove(slot + 1, slot, later * sizeof *slot);
        *slot = *allocation;
    }
    pthread_mutex_unlock(&context->lock);
    return has_room;
}

static bool extract(Context *context, const void *base, Allocation *out) {
    pthread_mutex_lock(&context->lock);
    Allocation *slot = find_locked(context, base);
    bool is_found = slot && slot->base == base;
    if (is_found) {
        *out = *slot;
        context->allocations.size -= sizeof *slot;
        size_t later = allocation_count(context) - (size_t)(slot - allocations_of(context));
        memmove(slot, slot + 1, later * sizeof *slot);
    }
    pthread_mutex_unlock(&context->lock);
    return is_found;
}

static void deallocate(const Allocation *allocation) {
    if (allocation->base != allocation->backing)
        munmap(allocation->base, allocation->size);
    allocation->device->backend->deallocate(allocation->device, allocation->type,
                                            allocation->block_size, allocation->block);
}

/* Gives device memory on the CPU an address that faults on the host, as a GPU's does. */
static void hide_from_host(Allocation *allocation, size_t alignment) {
    if (alignment > (size_t)sysconf(_SC_PAGESIZE))
        return;
    void *base =
        mmap(NULL, allocation->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base != MAP_FAILED)
        allocation->base = base;
}

static bool has_relaxed_limit(const void *chain) {
    const ze_relaxed_allocation_limits_exp_desc_t *record =
        find_record(chain, ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC);
    return record && record->flags & ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
}

/* Skipping one of these records would hand out private memory where the caller expects another's.
 */
static ze_result_t refuse_external_memory(const void *chain) {
    static const ze_structure_type_t types[] = {ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
                                                ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD,
                                                ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD,
                                                ZE_STRUCTURE_TYPE_EXTERNAL_MEMMAP_SYSMEM_EXT_DESC};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        REQUIRE(!find_record(chain, types[i]), UNSUPPORTED_FEATURE,
                "memory cannot be imported or exported");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t check_request(const Device *device, bool is_relaxed, size_t size,
                                 size_t alignment) {
    REQUIRE(size > 0, UNSUPPORTED_SIZE, "an allocation cannot be empty");
    REQUIRE(is_relaxed || size <= device->properties.maxMemAllocSize, UNSUPPORTED_SIZE,
            "%zu bytes exceed the device's limit of %zu for one allocation", size,
            (size_t)device->properties.maxMemAllocSize);
    REQUIRE(size <= device->memory.totalSize, OUT_OF_DEVICE_MEMORY,
            "%zu bytes exceed the device's %zu", size, (size_t)device->memory.totalSize);
    REQUIRE(alignment == 0 || (is_power_of_two(alignment) && alignment <= MAX_ALIGNMENT),
            UNSUPPORTED_ALIGNMENT, "alignment %zu is not a power of two up to 2^30", alignment);
    return ZE_RESULT_SUCCESS;
}

/* For memory that belongs to no device: one whose runtime has started, if there is any. */
static Device *any_device(const Context *context) {
    Device *found = NULL;
    for (uint32_t i = 0; i < context->driver->device_count; i++) {
        Device *device = &context->driver->devices[i];
        if (context_has_device(context, device) && (!found || (device->is_open && !found->is_open)))
            found = device;
    }
    return found;
}

static ze_result_t allocate(Context *context, Device *device, ze_memory_type_t type,
                            bool is_relaxed, size_t size, size_t alignment, void **out) {
    static atomic_uint_fast64_t last_id;
    REQUIRE_HANDLE(context);
    device = device ? device : any_device(context);
    TRY(context_open_device(context, device));
    TRY(check_request(device, is_relaxed, size, alignment));
    alignment = MAX(alignment, MIN_ALIGNMENT);
    Allocation allocation = {.size = size,
                             .block_size = size + alignment - MIN_ALIGNMENT,
                             .type = type,
                             .context = context,
                             .device = device,
                             .id = ++last_id};
    TRY(device->backend->allocate(device, type, allocation.block_size, &allocation.block));
    allocation.base = allocation.backing = (char *)align_up((uintptr_t)allocation.block, alignment);
    if (strict_mode && type == ZE_MEMORY_TYPE_DEVICE && !device->backend->offload)
        hide_from_host(&allocation, alignment);
    if (!insert(context, &allocation)) {
        deallocate(&allocation);
        return OUT_OF_MEMORY();
    }
    *out = allocation.base;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemAllocDevice(Context *context, const ze_device_mem_alloc_desc_t *desc, size_t size,
                             size_t alignment, Device *device, void **out) {
    CLEAR_RESULT(out);
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(desc);
    TRY(refuse_external_memory(desc->pNext));
    return allocate(context, device, ZE_MEMORY_TYPE_DEVICE, has_relaxed_limit(desc->pNext), size,
                    alignment, out);
}

ze_result_t zeMemAllocHost(Context *context, const ze_host_mem_alloc_desc_t *desc, size_t size,
                           size_t alignment, void **out) {
    CLEAR_RESULT(out);
    REQUIRE_POINTER(desc);
    TRY(refuse_external_memory(desc->pNext));
    return allocate(context, NULL, ZE_MEMORY_TYPE_HOST, has_relaxed_limit(desc->pNext), size,
                    alignment, out);
}

ze_result_t zeMemAllocShared(Context *context, const ze_device_mem_alloc_desc_t *device_desc,
                             const ze_host_mem_alloc_desc_t *host_desc, size_t size,
                             size_t alignment, Device *device, void **out) {
    CLEAR_RESULT(out);
    REQUIRE_POINTER(device_desc);
    REQUIRE_POINTER(host_desc);
    TRY(refuse_external_memory(device_desc->pNext));
    TRY(refuse_external_memory(host_desc->pNext));
    return allocate(context, device, ZE_MEMORY_TYPE_SHARED, has_relaxed_limit(device_desc->pNext),
                    size, alignment, out);
}

ze_result_t zeMemFree(Context *context, void *pointer) {
    REQUIRE_HANDLE(context);
    REQUIRE_POINTER(pointer);
    Allocation allocation;
    if (strict_mode && context_find(context, pointer, &allocation))
        TRY(strict_check_free(&allocation));
    REQUIRE(extract(context, pointer, &allocation), INVALID_ARGUMENT,
            "%p is not the start of an allocation of this context", pointer);
    deallocate(&allocation);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemFreeExt(Context *context, const ze_memory_free_ext_desc_t *desc, void *pointer) {
    REQUIRE_POINTER(desc);
    REQUIRE(!desc->freePolicy, UNSUPPORTED_FEATURE,
            "only the default policy of freeing is offered");
    return zeMemFree(context, pointer);
}

ze_result_t zeMemGetAllocProperties(Context *context, const void *pointer,
                                    ze_memory_allocation_properties_t *properties,
                                    Device **device) {
    REQUIRE_HANDLE(context);
    REQUIRE_POINTER(pointer);
    REQUIRE_POINTER(properties);
    TRY(refuse_external_memory(properties->pNext));
    Allocation allocation;
    context_find(context, pointer, &allocation);
    properties->type = allocation.type;
    properties->id = allocation.id;
    properties->pageSize = (uint64_t)sysconf(_SC_PAGESIZE);
    if (device)
        *device = allocation.type == ZE_MEMORY_TYPE_HOST ? NULL : allocation.device;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemGetAddressRange(Context *context, const void *pointer, void **base, size_t *size) {
    REQUIRE_HANDLE(context);
    Allocation allocation;
    REQUIRE(context_find(context, pointer, &allocation), INVALID_ARGUMENT,
            "%p lies in no allocation of this context", pointer);
    if (base)
        *base = allocation.base;
    if (size)
        *size = allocation.size;
    return ZE_RESULT_SUCCESS;
}

/* Memory is resident from its allocation on, so only the request is checked. */
ze_result_t zeContextMakeMemoryResident(Context *context, Device *device, void *pointer,
                                        size_t size) {
    TRY(context_open_device(context, device));
    REQUIRE_POINTER(pointer);
    Allocation allocation;
    if (context_find(context, pointer, &allocation))
        return allocation_check_range(&allocation, pointer, size);
    REQUIRE(device_takes_any_pointer(device), INVALID_ARGUMENT,
            "%p lies in no allocation of this context", pointer);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextEvictMemory(Context *context, Device *device, void *pointer, size_t size) {
    return zeContextMakeMemoryResident(context, device, pointer, size);
}

ze_result_t allocation_check_range(const Allocation *allocation, const void *start, size_t size) {
    size_t offset = (uintptr_t)start - (uintptr_t)allocation->base;
    REQUIRE(size <= allocation->size - offset, INVALID_SIZE,
            "%zu bytes at offset %zu run past the end of an allocation of %zu", size, offset,
            allocation->size);
    return ZE_RESULT_SUCCESS;
}

void context_free_memory(Context *context) {
    for (size_t i = 0; i < allocation_count(context); i++)
        deallocate(&allocations_of(context)[i]);
    buffer_free(&context->allocations);
}
