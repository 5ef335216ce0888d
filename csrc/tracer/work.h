/* Descriptions of commands, and what they need to know of kernels. */
#ifndef DNNL_LZ_TRACER_WORK_H
#define DNNL_LZ_TRACER_WORK_H

#include "level_zero/tracing.h"
#include "tracer.h"

void kernel_created(ze_kernel_handle_t kernel, const char *name);
void set_group_size(ze_kernel_handle_t kernel, ze_group_size_t size);

/* `groups` is null if only the device knows them, and `size` if it is the one that was set. */
Work launch_work(ze_kernel_handle_t kernel, const ze_group_count_t *groups,
                 const ze_group_size_t *size);
Work copy_work(ze_context_handle_t dst_context, const void *dst, ze_context_handle_t src_context,
               const void *src, uint64_t size);
Work named_work(WorkKind kind, const char *name, uint64_t nbytes);

#endif
