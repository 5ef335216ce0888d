/* What the work-items of a sub-group or of a work-group compute together. */
#pragma once

/* 8 bytes of local memory for each sub-group. OpenCL C lets only a kernel declare them, so
 * dnnl_lz/_kernels/linking.py does. */
local void *lz_group_scratch(void);

HELPER int from_lane(int x, uint lane) {
    return __nvvm_shfl_sync_idx_i32(lz_warp_mask(), x, lane, 31);
}
HELPER uint from_lane(uint x, uint lane) {
    return from_lane((int)x, lane);
}
HELPER long from_lane(long x, uint lane) {
    return as_long((int2)(from_lane(as_int2(x).x, lane), from_lane(as_int2(x).y, lane)));
}
HELPER ulong from_lane(ulong x, uint lane) {
    return from_lane((long)x, lane);
}
HELPER half from_lane(half x, uint lane) {
    return as_half((short)from_lane((int)as_short(x), lane));
}
HELPER float from_lane(float x, uint lane) {
    return as_float(from_lane(as_int(x), lane));
}
HELPER double from_lane(double x, uint lane) {
    return as_double(from_lane(as_long(x), lane));
}

#define COMBINE_add(a, b) ((a) + (b))
#define COMBINE_min(a, b) ((b) < (a) || (a) != (a) ? (b) : (a))
#define COMBINE_max(a, b) ((b) > (a) || (a) != (a) ? (b) : (a))

#define SCANS(T, op, identity)                                                                     \
    EXPORTED T sub_group_scan_inclusive_##op(T x) {                                                \
        uint lane = get_sub_group_local_id();                                                      \
        _Pragma("unroll") for (uint distance = 1; distance < 32; distance *= 2) {                  \
            T earlier = from_lane(x, lane >= distance ? lane - distance : lane);                   \
            x = lane >= distance ? COMBINE_##op(earlier, x) : x;                                   \
        }                                                                                          \
        return x;                                                                                  \
    }                                                                                              \
    EXPORTED T sub_group_scan_exclusive_##op(T x) {                                                \
        uint lane = get_sub_group_local_id();                                                      \
        T earlier = from_lane(sub_group_scan_inclusive_##op(x), lane ? lane - 1 : 0);              \
        return lane ? earlier : (T)(identity);                                                     \
    }                                                                                              \
    /* The total of the first `count` sub-groups, from an inclusive scan of each. */               \
    HELPER T total_##op(T scanned, uint count) {                                                   \
        local T *totals = lz_group_scratch();                                                      \
        if (get_sub_group_local_id() == get_sub_group_size() - 1)                                  \
            totals[get_sub_group_id()] = scanned;                                                  \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        T total = identity;                                                                        \
        for (uint i = 0; i < count; i++)                                                           \
            total = COMBINE_##op(total, totals[i]);                                                \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        return total;                                                                              \
    }                                                                                              \
    EXPORTED T work_group_reduce_##op(T x) {                                                       \
        return total_##op(sub_group_scan_inclusive_##op(x), get_num_sub_groups());                 \
    }                                                                                              \
    EXPORTED T work_group_scan_inclusive_##op(T x) {                                               \
        T own = sub_group_scan_inclusive_##op(x), earlier = total_##op(own, get_sub_group_id());   \
        return COMBINE_##op(earlier, own);                                                         \
    }                                                                                              \
    EXPORTED T work_group_scan_exclusive_##op(T x) {                                               \
        T own = sub_group_scan_exclusive_##op(x);                                                  \
        T earlier = total_##op((T)COMBINE_##op(own, x), get_sub_group_id());                       \
        return COMBINE_##op(earlier, own);                                                         \
    }

#define COLLECTIVES(T, lowest, highest)                                                            \
    SCANS(T, add, 0)                                                                               \
    SCANS(T, min, highest)                                                                         \
    SCANS(T, max, lowest)                                                                          \
    EXPORTED T work_group_broadcast(T value, size_t x, size_t y, size_t z) {                       \
        local T *slot = lz_group_scratch();                                                        \
        if (get_local_id(0) == x && get_local_id(1) == y && get_local_id(2) == z)                  \
            *slot = value;                                                                         \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        value = *slot;                                                                             \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        return value;                                                                              \
    }                                                                                              \
    EXPORTED T work_group_broadcast(T value, size_t x, size_t y) {                                 \
        return work_group_broadcast(value, x, y, 0);                                               \
    }                                                                                              \
    EXPORTED T work_group_broadcast(T value, size_t x) {                                           \
        return work_group_broadcast(value, x, 0, 0);                                               \
    }
COLLECTIVES(int, INT_MIN, INT_MAX)
COLLECTIVES(uint, 0, UINT_MAX)
COLLECTIVES(long, LONG_MIN, LONG_MAX)
COLLECTIVES(ulong, 0, ULONG_MAX)
COLLECTIVES(half, -INFINITY, INFINITY)
COLLECTIVES(float, -INFINITY, INFINITY)
COLLECTIVES(double, -INFINITY, INFINITY)

EXPORTED int work_group_all(int x) {
    return __nvvm_bar0_and(x);
}

/* nvptx/sub_groups.h has these for the 32-bit types. */
#define SUB_GROUP_REDUCE(T, op)                                                                    \
    EXPORTED T sub_group_reduce_##op(T x) {                                                        \
        return from_lane(sub_group_scan_inclusive_##op(x), get_sub_group_size() - 1);              \
    }
#define SUB_GROUP(T)                                                                               \
    SUB_GROUP_REDUCE(T, add)                                                                       \
    SUB_GROUP_REDUCE(T, min)                                                                       \
    SUB_GROUP_REDUCE(T, max)                                                                       \
    EXPORTED T sub_group_broadcast(T x, uint lane) {                                               \
        return from_lane(x, lane);                                                                 \
    }
SUB_GROUP(long)
SUB_GROUP(ulong)
SUB_GROUP(half)
SUB_GROUP(double)
