/* The part of the OpenCL ABI that the driver uses, and what its two OpenCL files share. */
#ifndef DNNL_LZ_DRIVER_OPENCL_H
#define DNNL_LZ_DRIVER_OPENCL_H

#include "backend.h"

#define OPENCL_CONSTANTS(X)                                                                        \
    X(CL_SUCCESS, 0)                                                                               \
    X(CL_COMPLETE, 0)                                                                              \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                   \
    X(CL_DEVICE_TYPE_CPU, 2)                                                                       \
    X(CL_DEVICE_VENDOR_ID, 0x1001)                                                                 \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)                                                         \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)                                                       \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)                                                       \
    X(CL_DEVICE_MAX_CLOCK_FREQUENCY, 0x100C)                                                       \
    X(CL_DEVICE_MAX_PARAMETER_SIZE, 0x1017)                                                        \
    X(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, 0x101E)                                                     \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)                                                            \
    X(CL_DEVICE_NAME, 0x102B)                                                                      \
    X(CL_DRIVER_VERSION, 0x102D)                                                                   \
    X(CL_DEVICE_VERSION, 0x102F)                                                                   \
    X(CL_DEVICE_EXTENSIONS, 0x1030)                                                                \
    X(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, 0x103A)                                                 \
    X(CL_DEVICE_PRINTF_BUFFER_SIZE, 0x1049)                                                        \
    X(CL_DEVICE_IL_VERSION, 0x105B)                                                                \
    X(CL_QUEUE_PROPERTIES, 0x1093)                                                                 \
    X(CL_DEVICE_SUB_GROUP_SIZES_INTEL, 0x4108)                                                     \
    X(CL_DEVICE_SINGLE_FP_ATOMIC_CAPABILITIES_EXT, 0x4231)                                         \
    X(CL_DEVICE_DOUBLE_FP_ATOMIC_CAPABILITIES_EXT, 0x4232)                                         \
    X(CL_DEVICE_HALF_FP_ATOMIC_CAPABILITIES_EXT, 0x4233)                                           \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)                                                             \
    X(CL_PROGRAM_BINARIES, 0x1166)                                                                 \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                                                                \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)                                                           \
    X(CL_KERNEL_LOCAL_MEM_SIZE, 0x11B2)                                                            \
    X(CL_KERNEL_PRIVATE_MEM_SIZE, 0x11B4)                                                          \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)

/* Of CL_QUEUE_THREAD_LOCAL_EXEC_ENABLE_INTEL, which no enum can hold. */
#define QUEUE_ON_CALLER_BIT 31

/* X(result, name, slot in an installable client driver's dispatch table, parameters).
 * All handles are void pointers here. */
#define OPENCL_FUNCTIONS(X)                                                                        \
    X(int32_t, clGetDeviceIDs, 2, (void *, uint64_t, uint32_t, void **, uint32_t *))               \
    X(int32_t, clGetDeviceInfo, 3, (void *, uint32_t, size_t, void *, size_t *))                   \
    X(void *, clCreateContext, 4,                                                                  \
      (const intptr_t *, uint32_t, void *const *, void *, void *, int32_t *))                      \
    X(int32_t, clReleaseCommandQueue, 11, (void *))                                                \
    X(void *, clCreateProgramWithBinary, 27,                                                       \
      (void *, uint32_t, void *const *, const size_t *, const void **, int32_t *, int32_t *))      \
    X(int32_t, clReleaseProgram, 29, (void *))                                                     \
    X(int32_t, clBuildProgram, 30,                                                                 \
      (void *, uint32_t, void *const *, const char *, void *, void *))                             \
    X(int32_t, clGetProgramInfo, 32, (void *, uint32_t, size_t, void *, size_t *))                 \
    X(int32_t, clGetProgramBuildInfo, 33, (void *, void *, uint32_t, size_t, void *, size_t *))    \
    X(void *, clCreateKernel, 34, (void *, const char *, int32_t *))                               \
    X(int32_t, clReleaseKernel, 37, (void *))                                                      \
    X(int32_t, clSetKernelArg, 38, (void *, uint32_t, size_t, const void *))                       \
    X(int32_t, clGetKernelWorkGroupInfo, 40, (void *, void *, uint32_t, size_t, void *, size_t *)) \
    X(int32_t, clGetEventInfo, 42, (void *, uint32_t, size_t, void *, size_t *))                   \
    X(int32_t, clReleaseEvent, 44, (void *))                                                       \
    X(int32_t, clFlush, 46, (void *))                                                              \
    X(int32_t, clFinish, 47, (void *))                                                             \
    X(int32_t, clEnqueueNDRangeKernel, 59,                                                         \
      (void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, uint32_t,         \
       void *const *, void **))                                                                    \
    X(int32_t, clSetEventCallback, 81,                                                             \
      (void *, int32_t, void (*)(void *, int32_t, void *), void *))                                \
    X(void *, clGetExtensionFunctionAddressForPlatform, 107, (void *, const char *))               \
    X(void *, clCreateCommandQueueWithProperties, 123,                                             \
      (void *, void *, const uint64_t *, int32_t *))                                               \
    X(int32_t, clSetKernelArgSVMPointer, 134, (void *, uint32_t, const void *))                    \
    X(void *, clCreateProgramWithIL, 138, (void *, const void *, size_t, int32_t *))               \
    X(int32_t, clSetProgramSpecializationConstant, 145, (void *, uint32_t, size_t, const void *))

#define OPENCL_ENUMERATOR(name, value) name = value,
enum { OPENCL_CONSTANTS(OPENCL_ENUMERATOR) };

#define OPENCL_SLOT(result, name, slot, parameters) OPENCL_SLOT_##name = slot,
enum { OPENCL_FUNCTIONS(OPENCL_SLOT) };

/* One runtime is used, without an ICD loader: the first that has a suitable device. */
#define OPENCL_MEMBER(result, name, slot, parameters) result(*name) parameters;
typedef struct {
    OPENCL_FUNCTIONS(OPENCL_MEMBER)
    int32_t (*set_pointer_argument)(void *, uint32_t, const void *);
    /* Intel's extensions, or NULL. */
    int32_t (*find_variable)(void *, void *, const char *, size_t *, void **);
    int32_t (*find_function)(void *, void *, const char *, void **);
    void *device;
    void *context;
    unsigned cores;      /* that the runtime would use */
    unsigned threads;    /* that kernels may use, which is no more */
    bool runs_on_caller; /* whether it has cl_intel_exec_by_local_thread */
} OpenCL;

extern OpenCL cl;

void opencl_discover(Driver *driver, Buffer *report);

#endif
