/* Sub-groups, which are warps of 32; the last one of a work-group may be shorter. */
#pragma once

LZ_BUILTIN uint lz_group_items(void) {
    return get_local_size(0) * get_local_size(1) * get_local_size(2);
}

LZ_BUILTIN uint get_max_sub_group_size(void) {
    return 32;
}
LZ_BUILTIN uint get_num_sub_groups(void) {
    return (lz_group_items() + 31) / 32;
}
LZ_BUILTIN uint get_sub_group_id(void) {
    return get_local_linear_id() / 32;
}
LZ_BUILTIN uint get_sub_group_local_id(void) {
    return __nvvm_read_ptx_sreg_laneid();
}

LZ_BUILTIN uint get_sub_group_size(void) {
    return min(32u, lz_group_items() - 32 * get_sub_group_id());
}

LZ_BUILTIN uint lz_warp_mask(void) {
    return ~0u >> (32 - get_sub_group_size());
}

LZ_BUILTIN void sub_group_barrier(cl_mem_fence_flags flags) {
    __nvvm_bar_warp_sync(lz_warp_mask());
}

LZ_BUILTIN int sub_group_all(int x) {
    return __nvvm_vote_all_sync(lz_warp_mask(), x != 0);
}
LZ_BUILTIN int sub_group_any(int x) {
    return __nvvm_vote_any_sync(lz_warp_mask(), x != 0);
}

#define LZ_SUB_GROUP_REDUCE(T, name, combined)                                                     \
    LZ_BUILTIN T name(T x) {                                                                       \
        _Pragma("unroll") for (uint distance = 16; distance > 0; distance /= 2) {                  \
            T y = as_##T(__nvvm_shfl_sync_down_i32(lz_warp_mask(), as_int(x), distance, 31));      \
            if (get_sub_group_local_id() + distance < get_sub_group_size())                        \
                x = combined;                                                                      \
        }                                                                                          \
        return sub_group_broadcast(x, 0);                                                          \
    }
#define LZ_SUB_GROUP(T)                                                                            \
    LZ_BUILTIN T sub_group_broadcast(T x, uint lane) {                                             \
        return as_##T(__nvvm_shfl_sync_idx_i32(lz_warp_mask(), as_int(x), lane, 31));              \
    }                                                                                              \
    LZ_SUB_GROUP_REDUCE(T, sub_group_reduce_add, x + y)                                            \
    LZ_SUB_GROUP_REDUCE(T, sub_group_reduce_min, min(x, y))                                        \
    LZ_SUB_GROUP_REDUCE(T, sub_group_reduce_max, max(x, y))
LZ_SUB_GROUP(int)
LZ_SUB_GROUP(uint)
LZ_SUB_GROUP(float)
