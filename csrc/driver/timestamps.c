/* The host's queries of an event's times. Without sub-devices, an event has one pair of them. */
#include "driver.h"

ze_result_t event_check_timed(const Event *event) {
    REQUIRE_HANDLE(event);
    REQUIRE(event->is_timed, INVALID_SYNCHRONIZATION_OBJECT,
            "the event's pool lacks the KERNEL_TIMESTAMP flag");
    return ZE_RESULT_SUCCESS;
}

static ze_kernel_timestamp_result_t in_ticks(const Event *event, uint64_t start_ns,
                                             uint64_t end_ns) {
    uint32_t bits = event->context->driver->devices[0].properties.kernelTimestampValidBits;
    ze_kernel_timestamp_data_t ticks = {device_ticks(start_ns, bits), device_ticks(end_ns, bits)};
    return (ze_kernel_timestamp_result_t){ticks, ticks};
}

ze_result_t zeEventQueryKernelTimestamp(Event *event, ze_kernel_timestamp_result_t *out) {
    TRY(event_check_timed(event));
    REQUIRE_POINTER(out);
    uint64_t start_ns, end_ns;
    TRY(event_times(event, &start_ns, &end_ns));
    *out = in_ticks(event, start_ns, end_ns);
    return ZE_RESULT_SUCCESS;
}

ze_result_t
zeEventQueryKernelTimestampsExt(Event *event, Device *device, uint32_t *count,
                                ze_event_query_kernel_timestamps_results_ext_properties_t *out) {
    TRY(event_check_timed(event));
    REQUIRE_HANDLE(device);
    REQUIRE_POINTER(count);
    if (!items_to_write(count, out, 1))
        return ZE_RESULT_SUCCESS;
    ze_synchronized_timestamp_data_ext_t times;
    TRY(event_times(event, &times.kernelStart, &times.kernelEnd));
    if (out->pKernelTimestampsBuffer)
        *out->pKernelTimestampsBuffer = in_ticks(event, times.kernelStart, times.kernelEnd);
    if (out->pSynchronizedTimestampsBuffer)
        *out->pSynchronizedTimestampsBuffer =
            (ze_synchronized_timestamp_result_ext_t){times, times};
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventQueryTimestampsExp(Event *event, Device *device, uint32_t *count,
                                      ze_kernel_timestamp_result_t *out) {
    ze_event_query_kernel_timestamps_results_ext_properties_t results = {.pKernelTimestampsBuffer =
                                                                             out};
    return zeEventQueryKernelTimestampsExt(event, device, count, out ? &results : NULL);
}
