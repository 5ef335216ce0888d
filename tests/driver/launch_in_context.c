/* Launches kernels on a simulated CUDA driver, and prints its calls.
 *
 *   launch_in_context SCRIPT
 *
 * In the script, `k` launches. `o` makes the driver an old one, which needs a current context, `b`
 * makes the stream a borrowed one, and `x` makes the next launch fail for good. `m` makes the
 * device's context current, and `f` a foreign one. */
#include <stdio.h>

#include "driver/cuda_backend.h"

#define INVALID_VALUE 1
#define INVALID_CONTEXT 201

static char own, foreign;
static void *stack[2];
static int depth;
static bool is_old, is_failing;

static int get_current(void **context) {
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

static int push(void *context) {
    printf("push ");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

static int pop(void **context) {
    printf("pop ");
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

static int launch(const CUlaunchConfig *config, void *function, void **values, void **extra) {
    bool has_context = depth ? stack[depth - 1] == &own : !is_old;
    int status = is_failing ? INVALID_VALUE : has_context ? CUDA_SUCCESS : INVALID_CONTEXT;
    printf(status == CUDA_SUCCESS ? "launch " : "refusal ");
    return status;
}

static int exchange_mode(int *mode) {
    return CUDA_SUCCESS;
}

static int explain(int status, const char **text) {
    return INVALID_VALUE;
}

int main(int count, char **arguments) {
    static CudaDevice native = {.context = &own, .is_chained = true};
    static Device device = {.native = &native};
    static Stream stream = {.device = &device};
    static Signature signature;
    static Function function = {.signature = &signature};
    cu = (CudaFunctions){.cuCtxGetCurrent = get_current,
                         .cuCtxPushCurrent_v2 = push,
                         .cuCtxPopCurrent_v2 = pop,
                         .cuThreadExchangeStreamCaptureMode = exchange_mode,
                         .cuLaunchKernelEx = launch,
                         .cuGetErrorString = explain};
    for (const char *step = arguments[1]; *step; step++) {
        if (*step == 'k' && cuda_launch(&stream, &(Launch){&function}, "") != ZE_RESULT_SUCCESS)
            printf("error ");
        if (*step == 'm' || *step == 'f')
            stack[depth++] = *step == 'm' ? &own : &foreign;
        is_old |= *step == 'o';
        stream.is_borrowed |= *step == 'b';
        is_failing = *step == 'x';
    }
    return 0;
}
