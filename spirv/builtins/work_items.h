/* Work-items' queries, barriers with a scope, address spaces and prefetches. */
#pragma once

/* A launch in Level Zero always has three axes. */
EXPORTED uint get_work_dim(void) {
    return 3;
}

EXPORTED size_t get_enqueued_local_size(uint dimension) {
    return get_local_size(dimension);
}

EXPORTED size_t get_global_linear_id(void) {
    return (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) +
           get_global_id(0);
}

EXPORTED uint get_enqueued_num_sub_groups(void) {
    return get_num_sub_groups();
}

/* A barrier itself orders memory among those that meet at it. */
#define SCOPED_BARRIER(name)                                                                       \
    EXPORTED void name(cl_mem_fence_flags flags, memory_scope scope) {                             \
        bool is_wider = scope == memory_scope_device || scope == memory_scope_all_svm_devices;     \
        if (is_wider)                                                                              \
            fence(scope);                                                                          \
        name(flags);                                                                               \
        if (is_wider)                                                                              \
            fence(scope);                                                                          \
    }
SCOPED_BARRIER(work_group_barrier)
SCOPED_BARRIER(sub_group_barrier)

/* clang calls these for to_global, to_local and to_private. */
global void *__to_global(void *p) {
    return __nvvm_isspacep_global((private void *)p) ? (global void *)p : 0;
}
local void *__to_local(void *p) {
    return __nvvm_isspacep_shared((private void *)p) ? (local void *)p : 0;
}
private
void *__to_private(void *p) {
    return __nvvm_isspacep_local((private void *)p) ? (private void *)p : 0;
}

EXPORTED cl_mem_fence_flags get_fence(const void *p) {
    return __nvvm_isspacep_shared((private void *)p) ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE;
}
EXPORTED cl_mem_fence_flags get_fence(void *p) {
    return get_fence((const void *)p);
}

#define PREFETCH(n, T)                                                                             \
    EXPORTED void prefetch(const global T##n *p, size_t count) {                                   \
        prefetch((const global void *)p, count);                                                   \
    }
#define PREFETCHES(T) FOR_SHAPES(PREFETCH, T)
LZ_FOR_INTEGERS(PREFETCHES)
PREFETCHES(half)
PREFETCHES(float)
PREFETCHES(double)
