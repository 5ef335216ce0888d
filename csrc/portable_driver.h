/* What the portable driver offers beside the Level Zero API. Find the functions with dlsym in the
 * driver's own library; that also works when a loader has opened it. */
#ifndef DNNL_LZ_PORTABLE_DRIVER_H
#define DNNL_LZ_PORTABLE_DRIVER_H

/* zeDriverGetExtensionProperties lists this name for the portable driver and for no other. */
#define DNNL_LZ_PORTABLE_DRIVER_EXT_NAME "DNNL_LZ_portable_driver"

/* Names an OpenCL runtime library to try before the installed ones. Call it before zeInit. */
void dnnlLzSetOpenCLRuntime(const char *path);

/* One line per back end, "NAME: what it found, or why it found nothing". Empty before zeInit. */
const char *dnnlLzGetBackendReport(void);

#endif
