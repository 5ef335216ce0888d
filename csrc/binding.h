/* Run-time binding of Level Zero for dnnl_lz.ze.
 *
 * zeFoo(api, ...) calls zeFoo through the table of one driver. Every call of the binding passes
 * through that one wrapper, which refuses a forked child, holds up exit and serves the call hook.
 */
#ifndef DNNL_LZ_BINDING_H
#define DNNL_LZ_BINDING_H

#include <dlfcn.h>
#include <stdatomic.h>
#include <time.h>

#include "level_zero.h"

/* What a call answers in a forked child, or after exit has begun. No driver uses this value. */
#define LZ_RESULT_REFUSED ((ze_result_t)0x7fffff00)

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
    atomic_int exiting, long_calls;
} lz_process;

#define LZ_FUNCTION_POINTER(name, table, slot, parameters, arguments) ze_result_t(*name) parameters;
typedef struct {
    lz_process *process;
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
static inline void lz_bind(lz_api *api, void *library, lz_process *process) {
    api->process = process;
    api->driver = NULL;
    ZE_FUNCTIONS(LZ_LOOK_UP)
}

/* The calls that work inside a compiler or a runtime without the GIL. A daemon thread goes on with
 * one after the interpreter has ended, while exit destroys the library's static objects. */
static inline int lz_is_long(uint32_t function) {
    switch (function) {
    case LZ_ID_zeInit:
    case LZ_ID_zeContextDestroy:
    case LZ_ID_zeCommandQueueDestroy:
    case LZ_ID_zeCommandListDestroy:
    case LZ_ID_zeModuleCreate:
    case LZ_ID_zeModuleGetNativeBinary:
    case LZ_ID_zeModuleDestroy:
    case LZ_ID_zeKernelCreate:
    case LZ_ID_zeKernelDestroy:
    case LZ_ID_zeMemAllocHost:
    case LZ_ID_zeMemAllocDevice:
    case LZ_ID_zeMemAllocShared:
    case LZ_ID_zeMemFree:
    case LZ_ID_zeMemFreeExt:
        return 1;
    default:
        return 0;
    }
}

static inline void lz_leave(lz_process *process, uint32_t function) {
    if (lz_is_long(function))
        process->long_calls--;
}

static inline int lz_enter(lz_process *process, uint32_t function) {
    if (!lz_is_long(function))
        return 1;
    process->long_calls++;
    if (!process->exiting)
        return 1;
    lz_leave(process, function);
    return 0;
}

/* Refuses further long calls, and waits for those that have begun. */
static inline void lz_prepare_exit(lz_process *process) {
    process->exiting = 1;
    while (!process->forked && process->long_calls)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

#define LZ_UNPACK(...) __VA_ARGS__
#define LZ_WRAPPER(name, table, slot, parameters, arguments)                                       \
    static inline lz_status name(const lz_api *api, LZ_UNPACK parameters) {                        \
        const lz_call_hook *hook = api->process->hook;                                             \
        lz_status status = {api, LZ_RESULT_REFUSED, LZ_ID_##name};                                 \
        if (api->process->forked)                                                                  \
            return status;                                                                         \
        status.result = hook && hook->before ? hook->before(status.function) : ZE_RESULT_SUCCESS;  \
        uint64_t start_ns = hook ? lz_now_ns() : 0;                                                \
        if (status.result == ZE_RESULT_SUCCESS) {                                                  \
            if (!lz_enter(api->process, LZ_ID_##name))                                             \
                return (lz_status){api, LZ_RESULT_REFUSED, LZ_ID_##name};                          \
            status.result = api->name ? api->name arguments : ZE_RESULT_ERROR_UNSUPPORTED_FEATURE; \
            lz_leave(api->process, LZ_ID_##name);                                                  \
        }                                                                                          \
        if (hook && hook->after)                                                                   \
            status.result = hook->after(status.function, start_ns, status.result);                 \
        return status;                                                                             \
    }
ZE_FUNCTIONS(LZ_WRAPPER)

#endif
