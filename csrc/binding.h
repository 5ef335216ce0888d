/* Run-time binding of Level Zero for dnnl_lz.ze.
 *
 * zeFoo(api, ...) calls zeFoo through the table of one driver. Every call of the binding passes
 * through that one wrapper, which refuses a forked child and serves the call hook. */
#ifndef DNNL_LZ_BINDING_H
#define DNNL_LZ_BINDING_H

#include <dlfcn.h>
#include <time.h>

#include "level_zero.h"

/* What a call answers in a forked child. No driver uses this value. */
#define LZ_RESULT_FORKED ((ze_result_t)0x7fffff00)

#define LZ_FUNCTION_ID(name, table, slot, parameters, arguments) LZ_ID_##name,
enum { ZE_FUNCTIONS(LZ_FUNCTION_ID) LZ_FUNCTION_COUNT };

/* Both run on the calling thread, which may not hold the GIL. The caller gets what they return,
 * and any result but success from `before` skips the call. Times are on CLOCK_MONOTONIC. */
typedef struct {
    ze_result_t (*before)(uint32_t function);
    ze_result_t (*after)(uint32_t function, uint64_t start_ns, ze_result_t result);
} lz_call_hook;

typedef struct {
    const lz_call_hook *hook;
    int forked;
} lz_process;

#define LZ_FUNCTION_POINTER(name, table, slot, parameters, arguments) ze_result_t(*name) parameters;
typedef struct {
    const lz_process *process;
    ze_driver_handle_t driver;
    ZE_FUNCTIONS(LZ_FUNCTION_POINTER)
} lz_api;

/* A result with what its error message needs; small enough to return in registers. */
typedef struct {
    const lz_api *api;
    ze_result_t result;
    uint32_t function;
} lz_status;

static inline uint64_t lz_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

#define LZ_FUNCTION_NAME(name, table, slot, parameters, arguments) #name,
static inline const char *lz_function_name(uint32_t function) {
    static const char *const names[] = {ZE_FUNCTIONS(LZ_FUNCTION_NAME)};
    return names[function];
}

/* A function that the library lacks stays null, and answers "unsupported". */
#define LZ_LOOK_UP(name, table, slot, parameters, arguments)                                       \
    api->name = (ze_result_t(*) parameters)dlsym(library, #name);
static inline void lz_bind(lz_api *api, void *library, const lz_process *process) {
    api->process = process;
    api->driver = NULL;
    ZE_FUNCTIONS(LZ_LOOK_UP)
}

#define LZ_UNPACK(...) __VA_ARGS__
#define LZ_WRAPPER(name, table, slot, parameters, arguments)                                       \
    static inline lz_status name(const lz_api *api, LZ_UNPACK parameters) {                        \
        const lz_call_hook *hook = api->process->hook;                                             \
        lz_status status = {api, LZ_RESULT_FORKED, LZ_ID_##name};                                  \
        if (api->process->forked)                                                                  \
            return status;                                                                         \
        status.result = hook && hook->before ? hook->before(status.function) : ZE_RESULT_SUCCESS;  \
        uint64_t start_ns = hook ? lz_now_ns() : 0;                                                \
        if (status.result == ZE_RESULT_SUCCESS)                                                    \
            status.result = api->name ? api->name arguments : ZE_RESULT_ERROR_UNSUPPORTED_FEATURE; \
        if (hook && hook->after)                                                                   \
            status.result = hook->after(status.function, start_ns, status.result);                 \
        return status;                                                                             \
    }
ZE_FUNCTIONS(LZ_WRAPPER)

#endif
