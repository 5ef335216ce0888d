/* Included ahead of users' kernels, after dnnl_lz.h. */
#pragma once

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

/* Ways around clang's back end for SPIR-V. dnnl_lz/_kernels/spirv_repairs.py has those for names
 * that a user's own function might have. */
#ifndef __NVPTX__

/* It gives the implied stride 32 bits. */
#define async_work_group_copy(dst, src, count, event)                                              \
    async_work_group_strided_copy(dst, src, count, 1, event)

/* It steps by three values. */
#define vloada_half3(offset, p) vload_half3(0, (p) + 4 * (size_t)(offset))

#endif
