/* A work-item's place in an NVIDIA launch, and that launch's place after the one before. */
#pragma once

#include "common/base.h"

/* A kernel that calls this gets no wait at its start from the driver, which fills in this one. */
INLINE void await_previous_launch(void) {
    __asm__ volatile("__await_previous;" ::: "memory");
}

/* That wait also drops what the unit's own cache has kept from older launches. So does this. */
INLINE void forget_old_loads(void) {
    __asm__ volatile("fence.acq_rel.gpu;" ::: "memory");
}

/* The first dimension's group id and local id, in a way that no compiler can tell from others. */
INLINE void read_ids_anew(int *group, int *member) {
    __asm__ volatile("{ .reg .b32 zero; mov.u32 zero, %%dynamic_smem_size; shr.u32 zero, zero, 31;"
                     " mov.u32 %0, %%ctaid.x; add.u32 %0, %0, zero; mov.u32 %1, %%tid.x; }"
                     : "=r"(*group), "=r"(*member));
}
