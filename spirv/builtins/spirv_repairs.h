/* Ways around the built-in functions that clang's back end for SPIR-V translates wrongly. */
#pragma once
#pragma clang system_header

/* It gives the implied stride 32 bits. */
#define async_work_group_copy(dst, src, count, event)                                              \
    async_work_group_strided_copy(dst, src, count, 1, event)

/* It steps by three values. */
#define vloada_half3(offset, p) vload_half3(0, (p) + 4 * (size_t)(offset))

/* It crashes on a scalar, and tests the lanes of a vector for 0 in place of their signs. */
#define LZ_SIGN(Vector, T)                                                                         \
    static inline __attribute__((overloadable)) Vector lz_signs(T x) {                             \
        return (Vector)x < (Vector)0;                                                              \
    }
#define LZ_SIGNS(T)                                                                                \
    LZ_SIGN(T##2, T)                                                                               \
    LZ_SIGN(T##2, T##2)                                                                            \
    LZ_SIGN(T##3, T##3)                                                                            \
    LZ_SIGN(T##4, T##4) LZ_SIGN(T##8, T##8) LZ_SIGN(T##16, T##16)
LZ_SIGNS(char)
LZ_SIGNS(short)
LZ_SIGNS(int)
LZ_SIGNS(long)
#define any(x) any(lz_signs(x))
#define all(x) all(lz_signs(x))

/* An order or a scope that is left out becomes relaxed or the work-group's, where OpenCL has
 * sequential consistency and the device's. */
#define LZ_ORDER(order, scope, ...) order, scope
#define LZ_SCOPED(...) LZ_ORDER(__VA_ARGS__, memory_scope_device, )
#define atomic_store(p, x) atomic_store_explicit(p, x, memory_order_seq_cst)
#define atomic_store_explicit(p, x, ...) atomic_store_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_exchange(p, x) atomic_exchange_explicit(p, x, memory_order_seq_cst)
#define atomic_exchange_explicit(p, x, ...) atomic_exchange_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_fetch_add(p, x) atomic_fetch_add_explicit(p, x, memory_order_seq_cst)
#define atomic_fetch_add_explicit(p, x, ...) atomic_fetch_add_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_fetch_sub(p, x) atomic_fetch_sub_explicit(p, x, memory_order_seq_cst)
#define atomic_fetch_sub_explicit(p, x, ...) atomic_fetch_sub_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_fetch_or(p, x) atomic_fetch_or_explicit(p, x, memory_order_seq_cst)
#define atomic_fetch_or_explicit(p, x, ...) atomic_fetch_or_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_fetch_xor(p, x) atomic_fetch_xor_explicit(p, x, memory_order_seq_cst)
#define atomic_fetch_xor_explicit(p, x, ...) atomic_fetch_xor_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_fetch_and(p, x) atomic_fetch_and_explicit(p, x, memory_order_seq_cst)
#define atomic_fetch_and_explicit(p, x, ...) atomic_fetch_and_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_fetch_min(p, x) atomic_fetch_min_explicit(p, x, memory_order_seq_cst)
#define atomic_fetch_min_explicit(p, x, ...) atomic_fetch_min_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_fetch_max(p, x) atomic_fetch_max_explicit(p, x, memory_order_seq_cst)
#define atomic_fetch_max_explicit(p, x, ...) atomic_fetch_max_explicit(p, x, LZ_SCOPED(__VA_ARGS__))
#define atomic_load(p) atomic_load_explicit(p, memory_order_seq_cst)
#define atomic_load_explicit(p, ...) atomic_load_explicit(p, LZ_SCOPED(__VA_ARGS__))
#define atomic_flag_test_and_set(p) atomic_flag_test_and_set_explicit(p, memory_order_seq_cst)
#define atomic_flag_test_and_set_explicit(p, ...)                                                  \
    atomic_flag_test_and_set_explicit(p, LZ_SCOPED(__VA_ARGS__))
#define atomic_flag_clear(p) atomic_flag_clear_explicit(p, memory_order_seq_cst)
#define atomic_flag_clear_explicit(p, ...) atomic_flag_clear_explicit(p, LZ_SCOPED(__VA_ARGS__))
#define atomic_compare_exchange_strong(p, old, x)                                                  \
    atomic_compare_exchange_strong_explicit(p, old, x, memory_order_seq_cst, memory_order_seq_cst)
#define atomic_compare_exchange_strong_explicit(p, old, x, success, ...)                           \
    atomic_compare_exchange_strong_explicit(p, old, x, success, LZ_SCOPED(__VA_ARGS__))
#define atomic_compare_exchange_weak(p, old, x)                                                    \
    atomic_compare_exchange_weak_explicit(p, old, x, memory_order_seq_cst, memory_order_seq_cst)
#define atomic_compare_exchange_weak_explicit(p, old, x, success, ...)                             \
    atomic_compare_exchange_weak_explicit(p, old, x, success, LZ_SCOPED(__VA_ARGS__))
