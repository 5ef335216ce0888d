/* The way into a program: noticing that a loader opens its tracing layer.
 *
 * That works however the program comes by its loader, and starts no driver for it. A process that
 * uses no Level Zero only gets a few more environment variables. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tracer.h"

#define LOADER "libze_loader.so.1"
#define LAYER "libze_tracing_layer.so.1"

typedef void *Open(const char *name, int flags);

/* The loader's variables are set here, as they must not reach the process that starts this one. */
static __attribute__((constructor)) void prepare_loader(void) {
    /* Shells define a setenv of their own, which does not work yet. */
    int (*set)(const char *, const char *, int) = dlsym(RTLD_NEXT, "setenv");
    const char *driver = secure_getenv("DNNL_LZ_TRACE_DRIVER");
    const char *runtime = secure_getenv("DNNL_LZ_TRACE_OPENCL_RUNTIME");
    if (!set || !secure_getenv("DNNL_LZ_TRACE_FILE"))
        return;
    set("ZE_ENABLE_TRACING_LAYER", "1", true);
    if (driver)
        set("ZE_ENABLE_ALT_DRIVERS", driver, false);
    if (runtime)
        set("DNNL_LZ_OPENCL_RUNTIME", runtime, false);
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The search is now ours and not the loader's, whose own path may be what finds the layer. */
static void *open_beside(Open *next, void *loader, int flags) {
    char folder[PATH_MAX], path[PATH_MAX + sizeof "/" LAYER];
    if (dlinfo(loader, RTLD_DI_ORIGIN, folder))
        return NULL;
    snprintf(path, sizeof path, "%s/" LAYER, folder);
    return next(path, flags);
}

static __attribute__((noinline)) void *open_layer(Open *next, const char *name, int flags) {
    static atomic_flag has_begun = ATOMIC_FLAG_INIT;
    /* Both stay loaded from here on, since the tracer calls them. */
    void *loader = next(LOADER, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE), *layer = NULL;
    if (!loader)
        return next(name, flags);
    if (name == base_name(name))
        layer = open_beside(next, loader, flags | RTLD_NODELETE);
    if (!layer)
        layer = next(name, flags | RTLD_NODELETE);
    if (!atomic_flag_test_and_set(&has_begun) && records_open())
        attach(loader, layer);
    return layer;
}

__attribute__((visibility("default"))) void *dlopen(const char *name, int flags) {
    static Open *_Atomic next;
    if (!next)
        next = (Open *)dlsym(RTLD_NEXT, "dlopen");
    if (name && strcmp(base_name(name), LAYER) == 0)
        return open_layer(next, name, flags);
    /* This must become a jump, as the C library searches the paths of whoever called it. */
    return next(name, flags);
}
