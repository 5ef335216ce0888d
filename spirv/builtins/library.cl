/* The built-in functions that users' kernels link on NVIDIA GPUs, ahead of LLVM's libclc: those
 * that libclc lacks, and those that the hardware does better. */
#include <opencl-c.h>

/* The package's own kernels inline these. Here they are exported, but for the few of which libclc
 * has more accurate ones. */
#define static
#define inline
#ifdef LZ_WITH_LIBCLC
#define expm1 lz_rough_expm1
#define log1p lz_rough_log1p
#define pow lz_rough_pow
#define tanh lz_rough_tanh
#endif
#include "../include/nvptx/builtins.h"
#undef tanh
#undef pow
#undef log1p
#undef expm1
#undef inline
#undef static
#undef LZ_BUILTIN
#define LZ_BUILTIN EXPORTED

#define EXPORTED __attribute__((overloadable, always_inline))
#define HELPER static EXPORTED
/* The scalar form and every vector form. */
#define FOR_SHAPES(X, ...) X(, __VA_ARGS__) LZ_FOR_WIDTHS(X, __VA_ARGS__)

#include "atomics.h"
#include "repairs.h"

#include "exact.h"
#include "groups.h"
#include "half.h"
#include "native.h"
#include "work_items.h"
