/* What the files of the CUDA back end share. */
#ifndef DNNL_LZ_DRIVER_CUDA_BACKEND_H
#define DNNL_LZ_DRIVER_CUDA_BACKEND_H

#include "backend.h"
#include "cuda_api.h"

typedef struct {
    int handle;
    void *context;   /* the primary one, which PyTorch and CuPy use too */
    bool is_chained; /* kernels use programmatic dependent launch */
    atomic_bool launch_needs_context;
    atomic_bool
        prints; /* a module has called for printf, whose output only a blocking wait shows */
    pthread_mutex_t memory_lock; /* guards the next two */
    int64_t managed_bytes;
    int64_t managed_room; /* what would be free without any managed memory, as last estimated */
    pthread_mutex_t clock_lock; /* guards the rest: an event whose host time is known */
    void *clock_stream, *anchor, *spare_anchor;
    uint64_t anchor_ns;
} CudaDevice;

extern CudaFunctions cu;
extern const Offload cuda_offload;

/* What the calling thread had before cuda_enter. */
typedef struct {
    bool was_pushed;
    int capture_mode;
} CudaCaller;

/* Makes the device's context current. It also allows the queries, waits and allocations that would
 * otherwise end any capture of a graph in the process, though they concern other streams. */
CudaCaller cuda_enter(const Device *device);
void cuda_leave(CudaCaller *caller);

/* Keeps the device's context current until the enclosing block ends. */
#define IN_CONTEXT_OF(device)                                                                      \
    CudaCaller caller __attribute__((cleanup(cuda_leave), unused)) = cuda_enter(device)

ze_result_t cuda_failure(Device *device, int status, const char *call);

static inline ze_result_t cuda_check(Device *device, int status, const char *call) {
    return status == CUDA_SUCCESS ? ZE_RESULT_SUCCESS : cuda_failure(device, status, call);
}

#define CUDA(device, function, ...) cuda_check(device, cu.function(__VA_ARGS__), #function)

ze_result_t cuda_compile(Module *module, const ze_module_desc_t *desc, Buffer *log);
ze_result_t cuda_load(Module *module, const void *binary, size_t size, Buffer *log);
ze_result_t cuda_save(Module *module, Buffer *binary);
void cuda_unload(Module *module);
ze_result_t cuda_function_create(Function *function);
ze_result_t cuda_encode_maps(const Function *function, char *block);

ze_result_t cuda_stream_create(Stream *stream);
void cuda_stream_destroy(Stream *stream);
ze_result_t cuda_stream_finish(Stream *stream);
ze_result_t cuda_launch(Stream *stream, const Launch *launch, const char *block);

#endif
