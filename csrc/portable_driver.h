/* What the portable driver offers beside the Level Zero API. Find the functions with dlsym in the
 * driver's own library; that also works when a loader has opened it. */
#ifndef DNNL_LZ_PORTABLE_DRIVER_H
#define DNNL_LZ_PORTABLE_DRIVER_H

#include <stdint.h>

/* zeDriverGetExtensionProperties lists this name for the portable driver and for no other. */
#define DNNL_LZ_PORTABLE_DRIVER_EXT_NAME "DNNL_LZ_portable_driver"

/* As the pNext of a ze_command_queue_desc_t on an NVIDIA GPU, puts the queue or immediate list on
 * a CUDA stream of the primary context. The stream stays the caller's, and must outlive its use.
 * Each command is in the stream when its call returns, and destroying waits for nothing. A list
 * without events may be submitted there again before its last run has ended. */
#define DNNL_LZ_STRUCTURE_TYPE_CUDA_STREAM_DESC 0x7f4c5a01
typedef struct {
    int stype;
    const void *pNext;
    void *stream; /* a CUstream; null is the legacy default stream */
} dnnl_lz_cuda_stream_desc_t;

/* Listed where the GPUs' driver has tensor maps and clusters and takes PTX 8.1: from CUDA 12.1. */
#define DNNL_LZ_TENSOR_MAPS_EXT_NAME "DNNL_LZ_tensor_maps"

/* TF32 rounds the f32 that it loads. */
enum { DNNL_LZ_MAP_8_BITS, DNNL_LZ_MAP_16_BITS, DNNL_LZ_MAP_32_BITS, DNNL_LZ_MAP_TF32 };

/* The value of a kernel's argument N, if its PTX has the token __tensor_map_N. When a launch is
 * appended, the driver makes CUDA's tensor map of it. Axes go from the innermost out. */
#define DNNL_LZ_MAX_MAP_RANK 5
typedef struct {
    uint32_t rank;     /* 0 for a map that the launch does not use */
    uint32_t argument; /* the kernel's argument that points to the tensor */
    uint32_t type;
    uint32_t swizzle;                           /* 0, 32, 64 or 128 bytes */
    uint32_t extents[DNNL_LZ_MAX_MAP_RANK];     /* in elements */
    uint32_t box[DNNL_LZ_MAX_MAP_RANK];         /* what one copy moves */
    uint64_t strides[DNNL_LZ_MAX_MAP_RANK - 1]; /* in bytes, from the second axis on */
    /* With `pixels`, the map is CUDA's im2col kind, of channels, 1 to 3 spatial axes and images. A
     * copy then moves box[0] channels of so many pixels. On each spatial axis those lie `steps`
     * apart, from `lower` to the axis's last place plus `upper`. */
    uint32_t pixels;
    int16_t lower[DNNL_LZ_MAX_MAP_RANK - 2], upper[DNNL_LZ_MAX_MAP_RANK - 2];
    uint16_t steps[DNNL_LZ_MAX_MAP_RANK - 2];
    uint8_t reserved[18]; /* zeros */
} dnnl_lz_tensor_map_t;

/* A build flag for the CPU: call the module's one kernel as a function, on the driver's threads,
 * which start it much sooner than an OpenCL runtime's. With it you promise that the kernel has
 * at most 2 MiB of private memory and never waits for another. It is ignored where the runtime does
 * not tell where functions are, and for a kernel that the driver cannot call. */
#define DNNL_LZ_DIRECT_CALL_FLAG "-dnnl-lz-direct-call"

/* Names an OpenCL runtime library to try before the installed ones. Call it before zeInit. */
void dnnlLzSetOpenCLRuntime(const char *path);

/* zeInit for the CPU alone, with its result. Once CUDA has started, no forked child can use it.
 * A later zeInit adds the GPUs' driver to the end of what zeDriverGet gives. */
int dnnlLzInitCpu(void);

/* How many cores the process may keep busy, or 0 if DNNL_LZ_NUM_THREADS holds no count. It needs no
 * zeInit. */
unsigned dnnlLzGetUsableCores(void);

/* Lets the CPU's kernels use at most `count` threads, on each queue that this thread submits to
 * from now on, until another submission there. 0 lifts the limit. */
void dnnlLzLimitThreads(unsigned count);

/* What this thread submits to the CPU after the first call, the second runs on this thread, if it
 * can. That spares the switch to the queue's thread and back. Waiting in between is safe. No other
 * thread may destroy the queue meanwhile. */
void dnnlLzHoldWork(void);
void dnnlLzRunHeldWork(void);

/* An OpenMP runtime's GOMP_parallel and omp_get_thread_num. */
typedef struct {
    void (*parallel)(void (*work)(void *), void *argument, unsigned threads, unsigned flags);
    int (*number)(void);
} dnnl_lz_threads_t;

/* Held work that this thread runs uses those threads in place of the driver's own, which would
 * compete with them for the cores. Null ends the loan; `threads` must last until then. The result
 * is 0 where the OpenCL runtime has to run every kernel on threads of its own, and if a stack is
 * too small. */
int dnnlLzLendThreads(const dnnl_lz_threads_t *threads);

/* One line for each back end that has been started, "NAME: what it found, or why it found nothing".
 * The text lasts until the thread's next call. */
const char *dnnlLzGetBackendReport(void);

#endif
