/* Devices and their clocks. All need the lock. */
#ifndef DNNL_LZ_TRACER_DEVICES_H
#define DNNL_LZ_TRACER_DEVICES_H

#include "tracer.h"

/* The row that describes a device, or 0. */
uint32_t device_row(ze_device_handle_t device);
/* A recent reading of its clock and the host's. */
Anchor device_anchor(ze_device_handle_t device);

#endif
