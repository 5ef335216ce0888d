/* Included ahead of users' kernels, after dnnl_lz.h. */
#pragma once

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#ifndef __NVPTX__
#include "spirv_repairs.h"
#endif
