/* Allocating, copying and filling memory with the host's own cores. */
#ifndef DNNL_LZ_DRIVER_HOST_MEMORY_H
#define DNNL_LZ_DRIVER_HOST_MEMORY_H

#include "command.h"

ze_result_t host_allocate(Device *device, ze_memory_type_t type, size_t size, void **block);
void host_deallocate(Device *device, ze_memory_type_t type, size_t size, void *block);
void host_copy(const Copy *copy, unsigned threads);
void host_fill(const Fill *fill, const char *pattern, unsigned threads);

#endif
