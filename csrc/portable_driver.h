/* What the portable driver offers beside the Level Zero API. Find the functions with dlsym in the
 * driver's own library; that also works when a loader has opened it. */
#ifndef DNNL_LZ_PORTABLE_DRIVER_H
#define DNNL_LZ_PORTABLE_DRIVER_H

/* zeDriverGetExtensionProperties lists this name for the portable driver and for no other. */
#define DNNL_LZ_PORTABLE_DRIVER_EXT_NAME "DNNL_LZ_portable_driver"

/* As the pNext of a ze_command_queue_desc_t on an NVIDIA GPU, puts the queue or immediate list on
 * a CUDA stream of the primary context. The stream stays the caller's, and must outlive its use.
 * Each command is in the stream when its call returns, and destroying waits for nothing. */
#define DNNL_LZ_STRUCTURE_TYPE_CUDA_STREAM_DESC 0x7f4c5a01
typedef struct {
    int stype;
    const void *pNext;
    void *stream; /* a CUstream; null is the legacy default stream */
} dnnl_lz_cuda_stream_desc_t;

/* Names an OpenCL runtime library to try before the installed ones. Call it before zeInit. */
void dnnlLzSetOpenCLRuntime(const char *path);

/* zeInit for the CPU alone, with its result. Once CUDA has started, no forked child can use it.
 * A later zeInit adds the GPUs' driver to the end of what zeDriverGet gives. */
int dnnlLzInitCpu(void);

/* One line for each back end that has been started, "NAME: what it found, or why it found nothing".
 * The text lasts until the thread's next call. */
const char *dnnlLzGetBackendReport(void);

#endif
