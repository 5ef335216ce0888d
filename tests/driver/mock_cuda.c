/* A stand-in for libcuda.so.1 with one GPU, which runs nothing. The functions that are not here
 * succeed. Tests read and set the exported variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/cuda_api.h"

#define CAPTURE_UNSUPPORTED 900

int inits, capability = 90, concurrent_managed_access = 1;
int managed_allocations, host_allocations;
size_t free_bytes = 100 << 20;
/* What the next allocation of device memory answers. */
int next_status;
/* While a global capture runs, some calls end it unless their thread's mode is relaxed. */
int is_capturing, ended_captures, unsafe_calls;
int are_events_done = 1, blocking_waits;
int graph_launches, graphs_destroyed;
/* What the last module was made from, which also stands for its cubin. */
char *ptx;
/* The last one that was made to wait for an event. */
void *waiting_stream;

static _Thread_local int capture_mode;
static char handle;

int thread_capture_mode(void) {
    return capture_mode;
}

static int unsafe(int status) {
    unsafe_calls += is_capturing;
    if (!is_capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return status;
    ended_captures++;
    return CAPTURE_UNSUPPORTED;
}

static int allocate(void **block, size_t size) {
    *block = aligned_alloc(4096, (size + 4095) / 4096 * 4096);
    return unsafe(CUDA_SUCCESS);
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return CUDA_SUCCESS;
}

int cuInit(unsigned flags) {
    inits++;
    return CUDA_SUCCESS;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device) {
    strcpy(name, "Mock GPU");
    return CUDA_SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *total, int device) {
    *total = 1 << 30;
    return CUDA_SUCCESS;
}

int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR    ? capability / 10
             : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR  ? capability % 10
             : which == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS ? concurrent_managed_access
             : which == CU_DEVICE_ATTRIBUTE_INTEGRATED                ? 0
             : which == CU_DEVICE_ATTRIBUTE_WARP_SIZE                 ? 32
                                                                      : 1 << 16;
    return CUDA_SUCCESS;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = free_bytes;
    return cuDeviceTotalMem_v2(total, 0);
}

int cuMemAlloc_v2(void **block, size_t size) {
    if (next_status)
        return next_status;
    free_bytes -= size;
    return allocate(block, size);
}

int cuMemAllocManaged(void **block, size_t size, unsigned flags) {
    managed_allocations++;
    return allocate(block, size);
}

int cuMemHostAlloc(void **block, size_t size, unsigned flags) {
    host_allocations++;
    return allocate(block, size);
}

int cuMemFree_v2(void *block) {
    free(block);
    return unsafe(CUDA_SUCCESS);
}

int cuMemFreeHost(void *block) {
    return cuMemFree_v2(block);
}

int cuStreamCreate(void **stream, unsigned flags) {
    *stream = &handle;
    return CUDA_SUCCESS;
}

int cuEventCreate(void **event, unsigned flags) {
    *event = &handle;
    return CUDA_SUCCESS;
}

int cuEventQuery(void *event) {
    return unsafe(are_events_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY);
}

int cuStreamQuery(void *stream) {
    return cuEventQuery(NULL);
}

int cuStreamSynchronize(void *stream) {
    blocking_waits++;
    return unsafe(CUDA_SUCCESS);
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
    waiting_stream = stream;
    return CUDA_SUCCESS;
}

int cuEventSynchronize(void *event) {
    blocking_waits++;
    return CUDA_SUCCESS;
}

/* It came before tensor maps, and the driver looks no further than the first that is missing. */
int cuLaunchKernelEx(const CUlaunchConfig *config, void *function, void **values, void **extra) {
    return CUDA_SUCCESS;
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags) {
    *executable = &handle;
    return CUDA_SUCCESS;
}

int cuGraphLaunch(void *executable, void *stream) {
    graph_launches++;
    return CUDA_SUCCESS;
}

int cuGraphExecDestroy(void *executable) {
    graphs_destroyed++;
    return CUDA_SUCCESS;
}

int cuLinkAddData_v2(void *linker, int type, void *data, size_t size, const char *name,
                     unsigned count, int *options, void **values) {
    free(ptx);
    ptx = strdup(data);
    return CUDA_SUCCESS;
}

int cuLinkComplete(void *linker, void **cubin, size_t *size) {
    *cubin = ptx;
    *size = strlen(ptx);
    return CUDA_SUCCESS;
}

int cuFuncGetAttribute(int *value, int which, void *function) {
    *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
    return CUDA_SUCCESS;
}

int driver_version;

int cuDriverGetVersion(int *version) {
    *version = driver_version;
    return 0;
}

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *start, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                           int interleave, int swizzle, int promotion, int fill) {
    printf("tiled %d %d %p swizzle %d", (uintptr_t)map % 64 == 0, type, start, swizzle);
    for (uint32_t n = 0; n < rank; n++)
        printf(" %lu/%lu/%u/%u", extents[n], n ? strides[n - 1] : 0, box[n], steps[n]);
    puts("");
    return fflush(stdout);
}

int cuTensorMapEncodeIm2col(void *map, int type, uint32_t rank, void *start,
                            const uint64_t *extents, const uint64_t *strides, const int *lower,
                            const int *upper, uint32_t channels, uint32_t pixels,
                            const uint32_t *steps, int interleave, int swizzle, int promotion,
                            int fill) {
    printf("im2col %u by %u", channels, pixels);
    for (uint32_t n = 1; n < rank - 1; n++)
        printf(" %lu/%d/%d/%u", extents[n], lower[n - 1], upper[n - 1], steps[n]);
    puts("");
    return fflush(stdout);
}
