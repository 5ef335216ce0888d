#include "devices.h"

#include <string.h>

enum { ANCHOR_LIFETIME_NS = 100000000, ANCHOR_ATTEMPTS = 3 };

typedef struct {
    ze_device_handle_t handle;
    uint32_t row;
    Anchor anchor;
} Device;

static Device *device_of(ze_device_handle_t handle) {
    Device *device = find_object(DEVICES, handle);
    return device ? device : add_object(DEVICES, handle, sizeof *device);
}

uint32_t device_row(ze_device_handle_t handle) {
    Device *device = device_of(handle);
    if (!device || device->row)
        return device ? device->row : 0;
    /* With this type the resolution is in ticks a second. */
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2};
    if (ze.zeDeviceGetProperties(handle, &properties) ||
        !(device->row = reserve_rows(LOG_DEFINITIONS, 1)))
        return 0;
    Row *row = row_at(device->row);
    properties.name[sizeof properties.name - 1] = 0;
    row->name = text_row(properties.name);
    row->device.ticks_per_second = properties.timerResolution;
    row->device.tick_bits = properties.kernelTimestampValidBits;
    memcpy(row->device.uuid, properties.uuid.id, sizeof row->device.uuid);
    commit_row(row, ROW_DEVICE);
    return device->row;
}

Anchor device_anchor(ze_device_handle_t handle) {
    Device *device = device_of(handle);
    if (!device)
        return (Anchor){now_ns(), 0};
    if (now_ns() - device->anchor.ns < ANCHOR_LIFETIME_NS)
        return device->anchor;
    /* The quickest call counts. The reader notices ticks that make no sense. */
    uint64_t quickest = UINT64_MAX;
    for (int i = 0; i < ANCHOR_ATTEMPTS; i++) {
        uint64_t host, ticks = 0, before = now_ns();
        ze.zeDeviceGetGlobalTimestamps(handle, &host, &ticks);
        uint64_t taken = now_ns() - before;
        if (taken < quickest) {
            quickest = taken;
            device->anchor = (Anchor){before + taken / 2, ticks};
        }
    }
    return device->anchor;
}
