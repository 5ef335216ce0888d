/* Included ahead of every kernel, ours and users': what lets one source serve all devices. */
#pragma once

/* SPEC_CONSTANT(id, fallback) is an int that the host may set when it builds the module. Both
 * arguments are unsigned decimal literals. */
#ifdef __NVPTX__

#include "nvptx/builtins.h"

/* PTX has no such constants, so the driver replaces this token in the text. */
#define SPEC_CONSTANT(id, fallback) DNNL_LZ_SPEC_TOKEN(id, fallback)
#define DNNL_LZ_SPEC_TOKEN(id, fallback)                                                           \
    ({                                                                                             \
        int spec_value;                                                                            \
        __asm__("mov.u32 %0, __spec_" #id "_" #fallback ";" : "=r"(spec_value));                   \
        spec_value;                                                                                \
    })

#else

int __attribute__((overloadable, const)) __spirv_SpecConstant(int id, int fallback);
#define SPEC_CONSTANT(id, fallback) __spirv_SpecConstant(id, fallback)

#endif
