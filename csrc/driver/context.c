/* Contexts, and the devices that they are for. */
#include <stdlib.h>

#include "backend.h"

ze_result_t context_open_device(Context *context, Device *device) {
    REQUIRE_HANDLE(context);
    REQUIRE_HANDLE(device);
    REQUIRE(device->driver == context->driver, INVALID_ARGUMENT,
            "the device and the context belong to different drivers");
    REQUIRE(context_has_device(context, device), INVALID_ARGUMENT,
            "the context was made for other devices");
    return device_open(device);
}

void context_release(Context *context) {
    if (!release_is_last(&context->references))
        return;
    context_free_memory(context);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

ze_result_t zeContextCreateEx(Driver *driver, const ze_context_desc_t *desc, uint32_t device_count,
                              Device **devices, Context **out) {
    CLEAR_RESULT(out);
    REQUIRE_HANDLE(driver);
    REQUIRE_POINTER(desc);
    REQUIRE(devices || device_count == 0, INVALID_SIZE, "the list of devices is null");
    uint32_t hidden = device_count ? UINT32_MAX : 0;
    for (uint32_t i = 0; i < device_count; i++) {
        REQUIRE_HANDLE(devices[i]);
        REQUIRE(devices[i]->driver == driver, INVALID_ARGUMENT,
                "device %u belongs to another driver", i);
        hidden &= ~(1u << devices[i]->index);
    }
    Context *context = malloc(sizeof *context);
    if (!context)
        return OUT_OF_MEMORY();
    *context = (Context){.references = 1,
                         .driver = driver,
                         .hidden_devices = hidden,
                         .lock = PTHREAD_MUTEX_INITIALIZER};
    *out = context;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextCreate(Driver *driver, const ze_context_desc_t *desc, Context **out) {
    return zeContextCreateEx(driver, desc, 0, NULL, out);
}

ze_result_t zeContextDestroy(Context *context) {
    REQUIRE_HANDLE(context);
    context_release(context);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextGetStatus(Context *context) {
    REQUIRE_HANDLE(context);
    for (uint32_t i = 0; i < context->driver->device_count; i++)
        if (context_has_device(context, &context->driver->devices[i]))
            TRY(device_status(&context->driver->devices[i]));
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextSystemBarrier(Context *context, Device *device) {
    TRY(context_open_device(context, device));
    REQUIRE(!device->backend->offload, UNSUPPORTED_FEATURE,
            "the driver cannot flush what other devices write to a GPU");
    atomic_thread_fence(memory_order_seq_cst);
    return ZE_RESULT_SUCCESS;
}
