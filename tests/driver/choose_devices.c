/* Makes a context for the last of three simulated devices, of which the first is lost.
 *
 * It prints which devices the context opens, whose runtime makes its host memory, whether its
 * status is good, and whether the last device reaches the one before. */
#include <stdio.h>

#include "driver/backend.h"
#include "driver/host_memory.h"

static ze_result_t open_device(Device *device) {
    return ZE_RESULT_SUCCESS;
}

int main(void) {
    static const Backend backend = {
        .open = open_device, .allocate = host_allocate, .deallocate = host_deallocate};
    static Driver driver = {.backend = &backend};
    for (int i = 0; i < 3; i++) {
        Device *device = driver_add_device(&driver);
        device->properties.maxMemAllocSize = device->memory.totalSize = 1024;
    }
    driver.devices[0].is_lost = driver.devices[1].is_open = true;
    Device *last = &driver.devices[2];
    Context *context;
    void *memory;
    Allocation allocation;
    ze_bool_t reaches;
    TRY(zeContextCreateEx(&driver, &(ze_context_desc_t){0}, 1, &last, &context));
    TRY(zeMemAllocHost(context, &(ze_host_mem_alloc_desc_t){0}, 8, 0, &memory));
    context_find(context, memory, &allocation);
    TRY(zeDeviceCanAccessPeer(last, last - 1, &reaches));
    for (int i = 0; i < 3; i++)
        if (context_open_device(context, &driver.devices[i]) == ZE_RESULT_SUCCESS)
            printf("opens %d, ", i);
    printf("memory from %u, status %d, peer %d", allocation.device->index,
           zeContextGetStatus(context), reaches);
    return zeContextDestroy(context);
}
