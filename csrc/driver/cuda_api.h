/* The part of the CUDA driver ABI that the driver uses. All handles are void pointers here. */
#ifndef DNNL_LZ_DRIVER_CUDA_API_H
#define DNNL_LZ_DRIVER_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

#define CUDA_CONSTANTS(X)                                                                          \
    X(CUDA_SUCCESS, 0)                                                                             \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_ECC_UNCORRECTABLE, 214)                                                           \
    X(CUDA_ERROR_CONTAINED, 226)                                                                   \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                             \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                                                              \
    X(CUDA_ERROR_ASSERT, 710)                                                                      \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                                                        \
    X(CUDA_ERROR_LAUNCH_FAILED, 719)                                                               \
    X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721)                                                          \
    X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810)                                                       \
    X(CUDA_ERROR_EXTERNAL_DEVICE, 911)                                                             \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                                                \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 2)                                                      \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 3)                                                      \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 4)                                                      \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                                                       \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 6)                                                       \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 7)                                                       \
    X(CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                                                           \
    X(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13)                                                          \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
    X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                                                          \
    X(CU_DEVICE_ATTRIBUTE_ECC_ENABLED, 32)                                                         \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                                                   \
    X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)                                             \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                       \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)                                      \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 89)                                           \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                   \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                                  \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                                                      \
    X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                                                       \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                          \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_MEMORYTYPE_HOST, 1)                                                                       \
    X(CU_MEMORYTYPE_UNIFIED, 4)                                                                    \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                 \
    X(CU_MEM_ATTACH_GLOBAL, 1)                                                                     \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_JIT_ERROR_LOG_BUFFER, 5)                                                                  \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                       \
    X(CU_JIT_INPUT_PTX, 1)                                                                         \
    X(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, 1)                                                    \
    X(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, 2)                                                       \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                    \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                            \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                           \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                                           \
    X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11)                                                        \
    X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                                            \
    X(CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                                               \
    X(CU_TENSOR_MAP_SWIZZLE_32B, 1)                                                                \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                                \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                               \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 3)                                                       \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)                                                        \
    X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                                                    \
    X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)

typedef struct {
    size_t srcXInBytes, srcY;
    int srcMemoryType;
    const void *srcHost, *srcDevice, *srcArray;
    size_t srcPitch;
    size_t dstXInBytes, dstY;
    int dstMemoryType;
    void *dstHost, *dstDevice, *dstArray;
    size_t dstPitch;
    size_t WidthInBytes, Height;
} CUDA_MEMCPY2D;

typedef struct {
    void *func;
    unsigned gridDimX, gridDimY, gridDimZ;
    unsigned blockDimX, blockDimY, blockDimZ;
    unsigned sharedMemBytes;
    void **kernelParams, **extra;
} CUDA_KERNEL_NODE_PARAMS_v1;

typedef struct {
    void *dst;
    size_t pitch;
    unsigned value, elementSize;
    size_t width, height;
} CUDA_MEMSET_NODE_PARAMS;

typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;

typedef struct {
    int id;
    uint64_t value[8]; /* a union; a flag is the int at its start */
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ;
    unsigned blockDimX, blockDimY, blockDimZ;
    unsigned sharedMemBytes;
    void *hStream;
    const CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

/* X(exported name, parameters). Each returns a CUresult, and CUDA 11.4 has them all. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit, (unsigned))                                                                          \
    X(cuDriverGetVersion, (int *))                                                                 \
    X(cuGetErrorString, (int, const char **))                                                      \
    X(cuDeviceGetCount, (int *))                                                                   \
    X(cuDeviceGet, (int *, int))                                                                   \
    X(cuDeviceGetName, (char *, int, int))                                                         \
    X(cuDeviceGetUuid_v2, (void *, int))                                                           \
    X(cuDeviceGetAttribute, (int *, int, int))                                                     \
    X(cuDeviceTotalMem_v2, (size_t *, int))                                                        \
    X(cuDevicePrimaryCtxRetain, (void **, int))                                                    \
    X(cuCtxGetCurrent, (void **))                                                                  \
    X(cuCtxPushCurrent_v2, (void *))                                                               \
    X(cuCtxPopCurrent_v2, (void **))                                                               \
    X(cuThreadExchangeStreamCaptureMode, (int *))                                                  \
    X(cuMemGetInfo_v2, (size_t *, size_t *))                                                       \
    X(cuMemAlloc_v2, (void **, size_t))                                                            \
    X(cuMemAllocManaged, (void **, size_t, unsigned))                                              \
    X(cuMemHostAlloc, (void **, size_t, unsigned))                                                 \
    X(cuMemFree_v2, (void *))                                                                      \
    X(cuMemFreeHost, (void *))                                                                     \
    X(cuPointerGetAttributes, (unsigned, int *, void **, const void *))                            \
    X(cuMemcpyAsync, (void *, const void *, size_t, void *))                                       \
    X(cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *, void *))                                         \
    X(cuMemsetD8Async, (void *, unsigned char, size_t, void *))                                    \
    X(cuMemsetD16Async, (void *, unsigned short, size_t, void *))                                  \
    X(cuMemsetD32Async, (void *, unsigned, size_t, void *))                                        \
    X(cuLinkCreate_v2, (unsigned, int *, void **, void **))                                        \
    X(cuLinkAddData_v2, (void *, int, void *, size_t, const char *, unsigned, int *, void **))     \
    X(cuLinkComplete, (void *, void **, size_t *))                                                 \
    X(cuLinkDestroy, (void *))                                                                     \
    X(cuModuleLoadData, (void **, const void *))                                                   \
    X(cuModuleUnload, (void *))                                                                    \
    X(cuModuleGetFunction, (void **, void *, const char *))                                        \
    X(cuFuncGetAttribute, (int *, int, void *))                                                    \
    X(cuFuncSetAttribute, (void *, int, int))                                                      \
    X(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,         \
                       unsigned, void *, void **, void **))                                        \
    X(cuStreamCreate, (void **, unsigned))                                                         \
    X(cuStreamDestroy_v2, (void *))                                                                \
    X(cuStreamQuery, (void *))                                                                     \
    X(cuStreamSynchronize, (void *))                                                               \
    X(cuStreamWaitEvent, (void *, void *, unsigned))                                               \
    X(cuEventCreate, (void **, unsigned))                                                          \
    X(cuEventDestroy_v2, (void *))                                                                 \
    X(cuEventRecord, (void *, void *))                                                             \
    X(cuEventQuery, (void *))                                                                      \
    X(cuEventSynchronize, (void *))                                                                \
    X(cuEventElapsedTime, (float *, void *, void *))                                               \
    X(cuGraphCreate, (void **, unsigned))                                                          \
    X(cuGraphDestroy, (void *))                                                                    \
    X(cuGraphAddKernelNode,                                                                        \
      (void **, void *, void *const *, size_t, const CUDA_KERNEL_NODE_PARAMS_v1 *))                \
    X(cuGraphAddMemsetNode,                                                                        \
      (void **, void *, void *const *, size_t, const CUDA_MEMSET_NODE_PARAMS *, void *))           \
    X(cuGraphAddEventRecordNode, (void **, void *, void *const *, size_t, void *))                 \
    X(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long))                          \
    X(cuGraphExecDestroy, (void *))                                                                \
    X(cuGraphLaunch, (void *, void *))

/* In the order in which CUDA got them: tensor maps in 12.0, and by 12.3 all that programmatic
 * dependent launch needs. */
#define CUDA_OPTIONAL_FUNCTIONS(X)                                                                 \
    X(cuLaunchKernelEx, (const CUlaunchConfig *, void *, void **, void **))                        \
    X(cuTensorMapEncodeIm2col,                                                                     \
      (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const int *,             \
       const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int))                     \
    X(cuTensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *,  \
                               const uint32_t *, const uint32_t *, int, int, int, int))            \
    X(cuGraphAddDependencies_v2,                                                                   \
      (void *, void *const *, void *const *, const CUgraphEdgeData *, size_t))

#define CUDA_ENUMERATOR(name, value) name = value,
enum { CUDA_CONSTANTS(CUDA_ENUMERATOR) };

#define CUDA_MEMBER(name, parameters) int(*name) parameters;
typedef struct {
    CUDA_FUNCTIONS(CUDA_MEMBER)
    CUDA_OPTIONAL_FUNCTIONS(CUDA_MEMBER)
} CudaFunctions;

#endif
