/* Fences and atomics. An ordered operation is a relaxed one between the fences that it needs. */
#pragma once

HELPER void fence(memory_scope scope) {
    if (scope == memory_scope_all_svm_devices)
        __nvvm_membar_sys();
    else if (scope == memory_scope_device)
        __nvvm_membar_gl();
    else
        __nvvm_membar_cta();
}

HELPER void fence_before(memory_order order, memory_scope scope) {
    if (order != memory_order_relaxed && order != memory_order_acquire)
        fence(scope);
}

HELPER void fence_after(memory_order order, memory_scope scope) {
    if (order != memory_order_relaxed && order != memory_order_release)
        fence(scope);
}

EXPORTED void atomic_work_item_fence(cl_mem_fence_flags flags, memory_order order,
                                     memory_scope scope) {
    if (order != memory_order_relaxed)
        fence(scope);
}
EXPORTED void read_mem_fence(cl_mem_fence_flags flags) {
    mem_fence(flags);
}
EXPORTED void write_mem_fence(cl_mem_fence_flags flags) {
    mem_fence(flags);
}

#define SPREAD(...) __VA_ARGS__
/* The two shorter forms of `name`_explicit, which it defines next. */
#define ORDERED(Result, name, parameters, arguments)                                               \
    EXPORTED Result name(SPREAD parameters) {                                                      \
        return name##_explicit(SPREAD arguments, memory_order_seq_cst);                            \
    }                                                                                              \
    EXPORTED Result name##_explicit(SPREAD parameters, memory_order order) {                       \
        return name##_explicit(SPREAD arguments, order, memory_scope_device);                      \
    }                                                                                              \
    EXPORTED Result name##_explicit(SPREAD parameters, memory_order order, memory_scope scope)

#define MODIFY(name, builtin, T, Operand)                                                          \
    ORDERED(T, name, (volatile atomic_##T * p, Operand value), (p, value)) {                       \
        fence_before(order, scope);                                                                \
        T old = builtin((T *)p, (T)value, __ATOMIC_RELAXED);                                       \
        fence_after(order, scope);                                                                 \
        return old;                                                                                \
    }

/* The order of a failure is never the stronger one. */
#define COMPARE_EXCHANGE(name, T, Bits)                                                            \
    EXPORTED bool name(volatile atomic_##T *p, T *expected, T value) {                             \
        return name##_explicit(p, expected, value, memory_order_seq_cst, memory_order_seq_cst);    \
    }                                                                                              \
    EXPORTED bool name##_explicit(volatile atomic_##T *p, T *expected, T value,                    \
                                  memory_order success, memory_order failure) {                    \
        return name##_explicit(p, expected, value, success, failure, memory_scope_device);         \
    }                                                                                              \
    EXPORTED bool name##_explicit(volatile atomic_##T *p, T *expected, T value,                    \
                                  memory_order success, memory_order failure,                      \
                                  memory_scope scope) {                                            \
        Bits found = as_##Bits(*expected);                                                         \
        fence_before(success, scope);                                                              \
        bool is_stored = __atomic_compare_exchange_n((Bits *)p, &found, as_##Bits(value), false,   \
                                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED);          \
        fence_after(is_stored ? success : failure, scope);                                         \
        if (!is_stored)                                                                            \
            *expected = as_##T(found);                                                             \
        return is_stored;                                                                          \
    }

#define ACCESSES(T, Bits)                                                                          \
    EXPORTED void atomic_init(volatile atomic_##T *p, T value) {                                   \
        *(volatile T *)p = value;                                                                  \
    }                                                                                              \
    ORDERED(T, atomic_load, (volatile atomic_##T * p), (p)) {                                      \
        fence_before(order, scope);                                                                \
        Bits found = __atomic_load_n((Bits *)p, __ATOMIC_RELAXED);                                 \
        fence_after(order, scope);                                                                 \
        return as_##T(found);                                                                      \
    }                                                                                              \
    ORDERED(void, atomic_store, (volatile atomic_##T * p, T value), (p, value)) {                  \
        fence_before(order, scope);                                                                \
        __atomic_store_n((Bits *)p, as_##Bits(value), __ATOMIC_RELAXED);                           \
    }                                                                                              \
    ORDERED(T, atomic_exchange, (volatile atomic_##T * p, T value), (p, value)) {                  \
        fence_before(order, scope);                                                                \
        Bits old = __atomic_exchange_n((Bits *)p, as_##Bits(value), __ATOMIC_RELAXED);             \
        fence_after(order, scope);                                                                 \
        return as_##T(old);                                                                        \
    }                                                                                              \
    COMPARE_EXCHANGE(atomic_compare_exchange_strong, T, Bits)                                      \
    COMPARE_EXCHANGE(atomic_compare_exchange_weak, T, Bits)                                        \
    MODIFY(atomic_fetch_add, __atomic_fetch_add, T, T)                                             \
    MODIFY(atomic_fetch_sub, __atomic_fetch_sub, T, T)                                             \
    MODIFY(atomic_fetch_min, __atomic_fetch_min, T, T)                                             \
    MODIFY(atomic_fetch_max, __atomic_fetch_max, T, T)
ACCESSES(float, uint)
ACCESSES(double, ulong)

/* cl_ext_float_atomics also has its functions for pointers with an address space. */
#define IN_SPACE(space, T, name)                                                                   \
    ORDERED(T, name, (volatile space atomic_##T * p, T value), (p, value)) {                       \
        return name##_explicit((volatile atomic_##T *)p, value, order, scope);                     \
    }
#define IN_SPACES(name)                                                                            \
    IN_SPACE(global, float, name)                                                                  \
    IN_SPACE(local, float, name) IN_SPACE(global, double, name) IN_SPACE(local, double, name)
IN_SPACES(atomic_fetch_add)
IN_SPACES(atomic_fetch_sub)
IN_SPACES(atomic_fetch_min)
IN_SPACES(atomic_fetch_max)

#define INTEGER_ACCESSES(T)                                                                        \
    ACCESSES(T, T)                                                                                 \
    MODIFY(atomic_fetch_and, __atomic_fetch_and, T, T)                                             \
    MODIFY(atomic_fetch_or, __atomic_fetch_or, T, T)                                               \
    MODIFY(atomic_fetch_xor, __atomic_fetch_xor, T, T)
INTEGER_ACCESSES(int)
INTEGER_ACCESSES(uint)
INTEGER_ACCESSES(long)
INTEGER_ACCESSES(ulong)
/* An atomic_uintptr_t moves by a ptrdiff_t. */
MODIFY(atomic_fetch_add, __atomic_fetch_add, ulong, long)
MODIFY(atomic_fetch_sub, __atomic_fetch_sub, ulong, long)

ORDERED(bool, atomic_flag_test_and_set, (volatile atomic_flag * p), (p)) {
    return atomic_exchange_explicit(p, 1, order, scope);
}
ORDERED(void, atomic_flag_clear, (volatile atomic_flag * p), (p)) {
    atomic_store_explicit(p, 0, order, scope);
}

/* OpenCL 1's functions under their older names, which have 64-bit forms too. */
#define OLD_ATOMICS(Pointer, T)                                                                    \
    LZ_ATOMIC(atom_add, __atomic_fetch_add, Pointer, T)                                            \
    LZ_ATOMIC(atom_sub, __atomic_fetch_sub, Pointer, T)                                            \
    LZ_ATOMIC(atom_min, __atomic_fetch_min, Pointer, T)                                            \
    LZ_ATOMIC(atom_max, __atomic_fetch_max, Pointer, T)                                            \
    LZ_ATOMIC(atom_and, __atomic_fetch_and, Pointer, T)                                            \
    LZ_ATOMIC(atom_or, __atomic_fetch_or, Pointer, T)                                              \
    LZ_ATOMIC(atom_xor, __atomic_fetch_xor, Pointer, T)                                            \
    LZ_ATOMIC(atom_xchg, __atomic_exchange_n, Pointer, T)                                          \
    EXPORTED T atom_inc(Pointer p) {                                                               \
        return atom_add(p, (T)1);                                                                  \
    }                                                                                              \
    EXPORTED T atom_dec(Pointer p) {                                                               \
        return atom_sub(p, (T)1);                                                                  \
    }                                                                                              \
    EXPORTED T atom_cmpxchg(Pointer p, T expected, T value) {                                      \
        __atomic_compare_exchange_n(p, &expected, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);   \
        return expected;                                                                           \
    }
#define OLD_ATOMICS_IN(space)                                                                      \
    OLD_ATOMICS(volatile space int *, int)                                                         \
    OLD_ATOMICS(volatile space uint *, uint)                                                       \
    OLD_ATOMICS(volatile space long *, long)                                                       \
    OLD_ATOMICS(volatile space ulong *, ulong)                                                     \
    EXPORTED float atomic_xchg(volatile space float *p, float value) {                             \
        return as_float(atomic_xchg((volatile space int *)p, as_int(value)));                      \
    }
OLD_ATOMICS_IN(global)
OLD_ATOMICS_IN(local)
