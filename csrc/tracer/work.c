#include "work.h"

#include <string.h>

typedef struct {
    ze_kernel_handle_t handle;
    uint32_t name;
    ze_group_size_t group_size;
} Kernel;

void kernel_created(ze_kernel_handle_t handle, const char *name) {
    ze_kernel_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES};
    ze_group_size_t size = {1, 1, 1};
    if (!ze.zeKernelGetProperties(handle, &properties) && properties.requiredGroupSizeX)
        size = (ze_group_size_t){properties.requiredGroupSizeX, properties.requiredGroupSizeY,
                                 properties.requiredGroupSizeZ};
    lock();
    Kernel *kernel = add_object(KERNELS, handle, sizeof *kernel);
    if (kernel)
        *kernel = (Kernel){handle, text_row(name), size};
    unlock();
}

void set_group_size(ze_kernel_handle_t handle, ze_group_size_t size) {
    lock();
    Kernel *kernel = find_object(KERNELS, handle);
    if (kernel)
        kernel->group_size = size;
    unlock();
}

Work launch_work(ze_kernel_handle_t handle, const ze_group_count_t *groups,
                 const ze_group_size_t *size) {
    lock();
    const Kernel *found = find_object(KERNELS, handle);
    Kernel kernel = found ? *found : (Kernel){.name = text_row("unknown kernel")};
    unlock();
    Work work = {.kind = WORK_KERNEL, .name = kernel.name};
    if (groups)
        memcpy(work.groups, groups, sizeof work.groups);
    memcpy(work.group_size, size ? size : &kernel.group_size, sizeof work.group_size);
    return work;
}

/* 0 for host memory, the driver's or not; 1 for device memory; 2 for shared memory. */
static int place_of(ze_context_handle_t context, const void *address) {
    ze_memory_allocation_properties_t properties = {
        .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    if (!context || !address || ze.zeMemGetAllocProperties(context, address, &properties, NULL))
        return 0;
    return properties.type == ZE_MEMORY_TYPE_DEVICE   ? 1
           : properties.type == ZE_MEMORY_TYPE_SHARED ? 2
                                                      : 0;
}

Work copy_work(ze_context_handle_t dst_context, const void *dst, ze_context_handle_t src_context,
               const void *src, uint64_t size) {
    static const char *const names[3][3] = {
        {"host to host", "host to device", "host to shared"},
        {"device to host", "device to device", "device to shared"},
        {"shared to host", "shared to device", "shared to shared"},
    };
    const char *name = names[place_of(src_context, src)][place_of(dst_context, dst)];
    return named_work(WORK_COPY, name, 2 * size); /* read, and written */
}

Work named_work(WorkKind kind, const char *name, uint64_t nbytes) {
    return (Work){.kind = kind, .name = text_row(name), .nbytes = nbytes};
}
