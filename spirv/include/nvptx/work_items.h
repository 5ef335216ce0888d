/* Work-item ids, barriers, prefetches and 32-bit integer atomics. */
#pragma once

#define LZ_REGISTER_QUERY(name, reg, outside)                                                      \
    LZ_BUILTIN size_t name(uint dimension) {                                                       \
        return dimension == 0   ? (uint)__nvvm_read_ptx_sreg_##reg##_x()                           \
               : dimension == 1 ? (uint)__nvvm_read_ptx_sreg_##reg##_y()                           \
               : dimension == 2 ? (uint)__nvvm_read_ptx_sreg_##reg##_z()                           \
                                : outside;                                                         \
    }
LZ_REGISTER_QUERY(get_local_id, tid, 0)
LZ_REGISTER_QUERY(get_local_size, ntid, 1)
LZ_REGISTER_QUERY(get_group_id, ctaid, 0)
LZ_REGISTER_QUERY(get_num_groups, nctaid, 1)

LZ_BUILTIN size_t get_global_id(uint dimension) {
    return get_group_id(dimension) * get_local_size(dimension) + get_local_id(dimension);
}

LZ_BUILTIN size_t get_global_size(uint dimension) {
    return get_num_groups(dimension) * get_local_size(dimension);
}

LZ_BUILTIN size_t get_global_offset(uint dimension) {
    return 0;
}

LZ_BUILTIN size_t get_local_linear_id(void) {
    return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) +
           get_local_id(0);
}

LZ_BUILTIN void barrier(cl_mem_fence_flags flags) {
    __syncthreads();
}

LZ_BUILTIN void work_group_barrier(cl_mem_fence_flags flags) {
    __syncthreads();
}

LZ_BUILTIN void mem_fence(cl_mem_fence_flags flags) {
    __nvvm_membar_gl();
}

/* A hint: only the first cache line is asked for. */
LZ_BUILTIN void prefetch(const global void *address, size_t count) {
    __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#define LZ_ATOMIC(name, builtin, Pointer, T)                                                       \
    LZ_BUILTIN T name(Pointer p, T value) {                                                        \
        return builtin(p, value, __ATOMIC_RELAXED);                                                \
    }
#define LZ_ATOMICS(Pointer, T)                                                                     \
    LZ_ATOMIC(atomic_add, __atomic_fetch_add, Pointer, T)                                          \
    LZ_ATOMIC(atomic_sub, __atomic_fetch_sub, Pointer, T)                                          \
    LZ_ATOMIC(atomic_min, __atomic_fetch_min, Pointer, T)                                          \
    LZ_ATOMIC(atomic_max, __atomic_fetch_max, Pointer, T)                                          \
    LZ_ATOMIC(atomic_and, __atomic_fetch_and, Pointer, T)                                          \
    LZ_ATOMIC(atomic_or, __atomic_fetch_or, Pointer, T)                                            \
    LZ_ATOMIC(atomic_xor, __atomic_fetch_xor, Pointer, T)                                          \
    LZ_ATOMIC(atomic_xchg, __atomic_exchange_n, Pointer, T)                                        \
    LZ_BUILTIN T atomic_inc(Pointer p) {                                                           \
        return atomic_add(p, (T)1);                                                                \
    }                                                                                              \
    LZ_BUILTIN T atomic_dec(Pointer p) {                                                           \
        return atomic_sub(p, (T)1);                                                                \
    }                                                                                              \
    LZ_BUILTIN T atomic_cmpxchg(Pointer p, T expected, T value) {                                  \
        __atomic_compare_exchange_n(p, &expected, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);   \
        return expected;                                                                           \
    }
LZ_ATOMICS(volatile global int *, int)
LZ_ATOMICS(volatile global uint *, uint)
LZ_ATOMICS(volatile local int *, int)
LZ_ATOMICS(volatile local uint *, uint)

LZ_BUILTIN int work_group_any(int x) {
    return __nvvm_bar0_or(x);
}
