/* The CUDA back end: devices, contexts and memory. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_backend.h"

#define NVIDIA_VENDOR_ID 0x10de
#define SCHEDULERS_PER_MULTIPROCESSOR 4

CudaFunctions cu;
static CudaDevice cuda_devices[MAX_DEVICES];

static const char *explain(int status) {
    const char *text = NULL;
    cu.cuGetErrorString(status, &text);
    return text ? text : "unknown error";
}

/* After these, every call in the context fails until the process ends. */
static bool is_fatal(int status) {
    switch (status) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return true;
    default:
        return status >= CUDA_ERROR_HARDWARE_STACK_ERROR && status <= CUDA_ERROR_LAUNCH_FAILED;
    }
}

ze_result_t cuda_failure(Device *device, int status, const char *call) {
    if (status == CUDA_ERROR_NOT_READY)
        return ZE_RESULT_NOT_READY;
    set_error_text("%s failed with CUDA error %d: %s", call, status, explain(status));
    if (is_fatal(status))
        return device_lose(device);
    return status == CUDA_ERROR_OUT_OF_MEMORY ? ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
                                              : ZE_RESULT_ERROR_UNKNOWN;
}

CudaCaller cuda_enter(const Device *device) {
    CudaCaller caller = {.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    void *wanted = ((const CudaDevice *)device->native)->context, *current = NULL;
    cu.cuThreadExchangeStreamCaptureMode(&caller.capture_mode);
    cu.cuCtxGetCurrent(&current);
    caller.was_pushed = current != wanted && cu.cuCtxPushCurrent_v2(wanted) == CUDA_SUCCESS;
    return caller;
}

void cuda_leave(CudaCaller *caller) {
    void *popped;
    if (caller->was_pushed)
        cu.cuCtxPopCurrent_v2(&popped);
    cu.cuThreadExchangeStreamCaptureMode(&caller->capture_mode);
}

static uint32_t attribute(const Device *device, int which) {
    int value = 0;
    cu.cuDeviceGetAttribute(&value, which, ((const CudaDevice *)device->native)->handle);
    return (uint32_t)value;
}

#define ATTRIBUTE(name) attribute(device, CU_DEVICE_ATTRIBUTE_##name)

/* A multiprocessor is a sub-slice, each of its schedulers an execution unit, a warp a thread. */
static void describe_processors(Device *device) {
    ze_device_properties_t *properties = &device->properties;
    properties->type = ZE_DEVICE_TYPE_GPU;
    properties->vendorId = NVIDIA_VENDOR_ID;
    properties->flags = (ATTRIBUTE(INTEGRATED) ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0) |
                        (ATTRIBUTE(ECC_ENABLED) ? ZE_DEVICE_PROPERTY_FLAG_ECC : 0);
    properties->coreClockRate = ATTRIBUTE(CLOCK_RATE) / 1000;
    properties->physicalEUSimdWidth = MAX(ATTRIBUTE(WARP_SIZE), 1);
    properties->numSubslicesPerSlice = ATTRIBUTE(MULTIPROCESSOR_COUNT);
    properties->numEUsPerSubslice = SCHEDULERS_PER_MULTIPROCESSOR;
    properties->numThreadsPerEU = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR) /
                                  properties->physicalEUSimdWidth / SCHEDULERS_PER_MULTIPROCESSOR;
    device->compute = (ze_device_compute_properties_t){
        .maxTotalGroupSize = ATTRIBUTE(MAX_THREADS_PER_BLOCK),
        .maxGroupSizeX = ATTRIBUTE(MAX_BLOCK_DIM_X),
        .maxGroupSizeY = ATTRIBUTE(MAX_BLOCK_DIM_Y),
        .maxGroupSizeZ = ATTRIBUTE(MAX_BLOCK_DIM_Z),
        .maxGroupCountX = ATTRIBUTE(MAX_GRID_DIM_X),
        .maxGroupCountY = ATTRIBUTE(MAX_GRID_DIM_Y),
        .maxGroupCountZ = ATTRIBUTE(MAX_GRID_DIM_Z),
        .maxSharedLocalMemory = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .numSubGroupSizes = 1,
        .subGroupSizes = {properties->physicalEUSimdWidth},
    };
}

static void describe(Device *device, int driver_version) {
    CudaDevice *native = device->native;
    size_t total = 0;
    cu.cuDeviceGetName(device->properties.name, ZE_MAX_DEVICE_NAME, native->handle);
    cu.cuDeviceGetUuid_v2(device->properties.uuid.id, native->handle);
    cu.cuDeviceTotalMem_v2(&total, native->handle);
    describe_processors(device);
    device->memory = (ze_device_memory_properties_t){
        .maxClockRate = ATTRIBUTE(MEMORY_CLOCK_RATE) / 1000,
        .maxBusWidth = ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH),
        .totalSize = total,
        .name = "device memory",
    };
    device->shares_concurrently = ATTRIBUTE(CONCURRENT_MANAGED_ACCESS);
    device->cache_size = ATTRIBUTE(L2_CACHE_SIZE);
    device->module.flags = ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64 |
                           ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS;
    device->module.maxArgumentsSize = MAX_ARGUMENT_BYTES;

    uint32_t major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR);
    device->properties.deviceId = 10 * major + ATTRIBUTE(COMPUTE_CAPABILITY_MINOR);
    const char *chaining = getenv("DNNL_LZ_CUDA_CHAINING");
    native->is_chained =
        major >= 9 && cu.cuGraphAddDependencies_v2 && !(chaining && strcmp(chaining, "0") == 0);
    char target[64];
    snprintf(target, sizeof target, "sm_%u%u, CUDA %d, chained %d", major,
             ATTRIBUTE(COMPUTE_CAPABILITY_MINOR), driver_version, native->is_chained);
    identify(device->module.nativeKernelSupported.id, target);
}

static bool start_cuda(Buffer *report) {
#define SYMBOL(name, parameters) {#name, &cu.name},
    const Symbol required[] = {CUDA_FUNCTIONS(SYMBOL)};
    const Symbol optional[] = {CUDA_OPTIONAL_FUNCTIONS(SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        buffer_printf(report, "no NVIDIA driver (%s)", dlerror());
        return false;
    }
    const char *missing = bind_symbols(library, required, COUNT_OF(required));
    if (missing) {
        buffer_printf(report, "the NVIDIA driver is older than CUDA 11.4: it lacks %s", missing);
        return false;
    }
    bind_symbols(library, optional, COUNT_OF(optional));
    int status = cu.cuInit(0);
    if (status != CUDA_SUCCESS)
        buffer_printf(report, "cuInit failed with CUDA error %d: %s", status, explain(status));
    return status == CUDA_SUCCESS;
}

static void discover(Driver *driver, Buffer *report) {
    int count = 0, version = 0, handle;
    if (!start_cuda(report))
        return;
    cu.cuDriverGetVersion(&version);
    cu.cuDeviceGetCount(&count);
    driver->has_tensor_maps = cu.cuTensorMapEncodeTiled != NULL && version >= 12010;
    Device *device;
    for (int i = 0; i < count && cu.cuDeviceGet(&handle, i) == CUDA_SUCCESS &&
                    (device = driver_add_device(driver));
         i++) {
        cuda_devices[i] = (CudaDevice){.handle = handle,
                                       .memory_lock = PTHREAD_MUTEX_INITIALIZER,
                                       .clock_lock = PTHREAD_MUTEX_INITIALIZER};
        device->native = &cuda_devices[i];
        describe(device, version);
    }
    buffer_printf(report, "%u of %d GPUs, CUDA %d.%d", driver->device_count, count, version / 1000,
                  version % 1000 / 10);
}

static ze_result_t open_device(Device *device) {
    CudaDevice *native = device->native;
    return CUDA(device, cuDevicePrimaryCtxRetain, &native->context, native->handle);
}

/* CUDA would grant more managed memory than is free, and page it at a crawl. Managed pages count as
 * free unless they are on the GPU, and nothing tells how many are. So the free bytes only bound the
 * room for them: from below if none is, and from above if all are. */
static ze_result_t reserve_managed(Device *device, int64_t size) {
    CudaDevice *native = device->native;
    size_t available, total;
    TRY(CUDA(device, cuMemGetInfo_v2, &available, &total));
    int64_t least = (int64_t)available, most = least + native->managed_bytes;
    native->managed_room = MIN(MAX(native->managed_room, least), most);
    int64_t left = native->managed_room - native->managed_bytes;
    REQUIRE(size <= left, OUT_OF_DEVICE_MEMORY, "shared memory would exceed the %lld free bytes",
            (long long)MAX(left, 0));
    native->managed_bytes += size;
    return ZE_RESULT_SUCCESS;
}

/* `size` is negative for memory that is given back. */
static void count_memory(Device *device, ze_memory_type_t type, int64_t size) {
    CudaDevice *native = device->native;
    pthread_mutex_lock(&native->memory_lock);
    if (type == ZE_MEMORY_TYPE_SHARED)
        native->managed_bytes += size;
    else
        native->managed_room -= size;
    pthread_mutex_unlock(&native->memory_lock);
}

static ze_result_t allocate_managed(Device *device, size_t size, void **block) {
    CudaDevice *native = device->native;
    int64_t bytes = (int64_t)MIN(size, (size_t)INT64_MAX);
    pthread_mutex_lock(&native->memory_lock);
    ze_result_t result = reserve_managed(device, bytes);
    pthread_mutex_unlock(&native->memory_lock);
    TRY(result);
    result = CUDA(device, cuMemAllocManaged, block, size, CU_MEM_ATTACH_GLOBAL);
    if (result != ZE_RESULT_SUCCESS)
        count_memory(device, ZE_MEMORY_TYPE_SHARED, -bytes);
    return result;
}

static ze_result_t allocate(Device *device, ze_memory_type_t type, size_t size, void **block) {
    IN_CONTEXT_OF(device);
    if (type == ZE_MEMORY_TYPE_SHARED)
        return allocate_managed(device, size, block);
    if (type == ZE_MEMORY_TYPE_DEVICE) {
        TRY(CUDA(device, cuMemAlloc_v2, block, size));
        count_memory(device, type, (int64_t)size);
        return ZE_RESULT_SUCCESS;
    }
    ze_result_t result = CUDA(device, cuMemHostAlloc, block, size, CU_MEMHOSTALLOC_PORTABLE);
    return result == ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY ? ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
                                                          : result;
}

static void deallocate(Device *device, ze_memory_type_t type, size_t size, void *block) {
    IN_CONTEXT_OF(device);
    if (type == ZE_MEMORY_TYPE_HOST) {
        cu.cuMemFreeHost(block);
        return;
    }
    cu.cuMemFree_v2(block);
    count_memory(device, type, -(int64_t)size);
}

const Backend cuda_backend = {
    .name = "cuda",
    .discover = discover,
    .open = open_device,
    .allocate = allocate,
    .deallocate = deallocate,
    .compile = cuda_compile,
    .load = cuda_load,
    .save = cuda_save,
    .unload = cuda_unload,
    .function_create = cuda_function_create,
    .encode_maps = cuda_encode_maps,
    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .stream_finish = cuda_stream_finish,
    .launch = cuda_launch,
    .offload = &cuda_offload,
};
