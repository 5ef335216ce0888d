/* A stand-in for libcuda.so.1 with one GPU, which runs nothing. The functions that are not here
 * succeed. Tests read and set the exported variables. */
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
int are_events_done = 1;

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
    return unsafe(CUDA_SUCCESS);
}
