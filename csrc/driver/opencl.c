/* The OpenCL back end: SPIR-V on the CPU. Memory is the host's, so the runtime only runs kernels.
 */
#include "opencl.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "direct_call.h"
#include "host_memory.h"
#include "tbb.h"
#include "team.h"

/* An OpenCL kernel holds its arguments, so streams take turns with it. */
typedef struct {
    void *kernel;
    pthread_mutex_t lock;
    bool has_arguments;
    char *block; /* the arguments that it holds */
} OpenCLKernel;

/* A launch on the calling thread keeps its kernel until it has ended, and so has another. */
typedef struct {
    GroupFunction run_group; /* if it has one, the runtime has only an empty kernel */
    OpenCLKernel queued, at_once;
    char blocks[];
} OpenCLFunction;

enum { MAX_UNFINISHED = 256 };

typedef struct {
    void *queue;
    void *at_once;     /* a queue whose launches run on the calling thread, or NULL */
    ThreadLimit limit; /* lifted between launches, as other libraries may share the threads */
    uint32_t unfinished;
    void *events[MAX_UNFINISHED]; /* of the launches since the last finish */
} OpenCLStream;

static ze_result_t check(int32_t status, const char *call) {
    REQUIRE(status != CL_OUT_OF_HOST_MEMORY, OUT_OF_HOST_MEMORY, "%s ran out of memory", call);
    REQUIRE(status == CL_SUCCESS, UNKNOWN, "%s failed with OpenCL error %d", call, status);
    return ZE_RESULT_SUCCESS;
}

#define CALL(function, ...) check(cl.function(__VA_ARGS__), #function)

/* The runtime's destructors would wait for ever for threads that a forked child lacks. */
static void end_forked_child(int status, void *unused) {
    (void)unused;
    if (is_forked) {
        fflush(NULL);
        _exit(status);
    }
}

static ze_result_t open_device(Device *device) {
    (void)device;
    int32_t status;
    cl.context = cl.clCreateContext(NULL, 1, &cl.device, NULL, NULL, &status);
    on_exit(end_forked_child, NULL);
    return check(status, "clCreateContext");
}

static bool build(void *program, Buffer *log) {
    /* Intel's runtime has atomics on generic pointers only if it is asked for OpenCL C 2.0. */
    static const char *const options[] = {"", "-cl-std=CL2.0"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (cl.clBuildProgram(program, 1, &cl.device, options[i], NULL, NULL) == CL_SUCCESS)
            return true;
    }
    size_t size = 0;
    cl.clGetProgramBuildInfo(program, cl.device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *text = calloc(size + 1, 1);
    if (text) {
        cl.clGetProgramBuildInfo(program, cl.device, CL_PROGRAM_BUILD_LOG, size, text, NULL);
        buffer_printf(log, "%s", text);
    }
    free(text);
    return false;
}

static ze_result_t specialize(void *program, const SpirvNeeds *needs, uint32_t id,
                              const void *value) {
    const SpecConstant *declared = (const SpecConstant *)needs->constants.data;
    for (size_t i = 0; i < needs->constants.size / sizeof *declared; i++)
        if (declared[i].id == id)
            return CALL(clSetProgramSpecializationConstant, program, id, declared[i].size, value);
    return FAIL(MODULE_BUILD_FAILURE, "the module has no specialization constant %u", id);
}

/* PoCL finds a module's constants with strtok, and loses some if two threads do so at once. */
static void *read_program(const void *spirv, size_t size, int32_t *status) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    void *program = cl.clCreateProgramWithIL(cl.context, spirv, size, status);
    pthread_mutex_unlock(&lock);
    return program;
}

static ze_result_t compile_spirv(Module *module, const ze_module_desc_t *desc, SpirvNeeds *needs,
                                 Buffer *log) {
    const ze_module_constants_t *constants = desc->pConstants;
    int32_t status;
    TRY(spirv_read(desc->pInputModule, desc->inputSize, &module->signatures, needs));
    module->spirv_version = needs->version;
    module->uses_fp64 = needs->uses_fp64;
    TRY(module_check_needs(module));
    const Buffer *edited = &needs->callable;
    module->native = edited->size ? read_program(edited->data, edited->size, &status)
                                  : read_program(desc->pInputModule, desc->inputSize, &status);
    REQUIRE(module->native, MODULE_BUILD_FAILURE, "OpenCL refused the SPIR-V (error %d)", status);
    for (uint32_t i = 0; constants && i < constants->numConstants; i++)
        TRY(specialize(module->native, needs, constants->pConstantIds[i],
                       constants->pConstantValues[i]));
    REQUIRE(build(module->native, log), MODULE_BUILD_FAILURE, "OpenCL could not build the module");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t compile(Module *module, const ze_module_desc_t *desc, Buffer *log) {
    REQUIRE(desc->format == ZE_MODULE_FORMAT_IL_SPIRV, INVALID_NATIVE_BINARY,
            "the module is not a native binary of this driver; the CPU takes SPIR-V");
    SpirvNeeds needs = {.wants_group_function =
                            desc->pBuildFlags &&
                            strstr(desc->pBuildFlags, DNNL_LZ_DIRECT_CALL_FLAG) &&
                            cl.find_function};
    ze_result_t result = compile_spirv(module, desc, &needs, log);
    spirv_needs_free(&needs);
    return result;
}

static ze_result_t load(Module *module, const void *binary, size_t size, Buffer *log) {
    int32_t status;
    module->native =
        cl.clCreateProgramWithBinary(cl.context, 1, &cl.device, &size, &binary, NULL, &status);
    REQUIRE(module->native && build(module->native, log), INVALID_NATIVE_BINARY,
            "OpenCL refused the native binary");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t save(Module *module, Buffer *binary) {
    size_t size;
    TRY(CALL(clGetProgramInfo, module->native, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    void *bytes = buffer_extend(binary, size);
    if (!bytes)
        return OUT_OF_MEMORY();
    return CALL(clGetProgramInfo, module->native, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL);
}

static void unload(Module *module) {
    cl.clReleaseProgram(module->native);
}

static ze_result_t find_variable(Module *module, const char *name, size_t *size, void **address) {
    REQUIRE(cl.find_variable, UNSUPPORTED_FEATURE,
            "the OpenCL runtime does not tell where variables are");
    REQUIRE(cl.find_variable(cl.device, module->native, name, size, address) == CL_SUCCESS,
            INVALID_GLOBAL_NAME, "the module exports no variable named %.200s", name);
    return ZE_RESULT_SUCCESS;
}

static void *address_of_function(const Module *module, const char *name) {
    void *found = NULL;
    size_t size;
    /* The runtime also answers with variables, and with the functions of the process's libraries.
     */
    bool is_callable =
        cl.find_function && cl.find_variable &&
        cl.find_variable(cl.device, module->native, name, &size, &found) != CL_SUCCESS &&
        cl.find_function(cl.device, module->native, name, &found) == CL_SUCCESS &&
        !dladdr(found, &(Dl_info){0});
    return is_callable ? found : NULL;
}

static ze_result_t find_callable(Module *module, const char *name, void **address) {
    REQUIRE(cl.find_function, UNSUPPORTED_FEATURE,
            "the OpenCL runtime does not tell where functions are");
    void *found = address_of_function(module, name);
    REQUIRE(found, INVALID_FUNCTION_NAME,
            "the module exports no function named %.200s, or lacks the FunctionPointersINTEL "
            "capability",
            name);
    *address = found;
    return ZE_RESULT_SUCCESS;
}

static uint32_t kernel_property(void *kernel, uint32_t property) {
    uint64_t value = 0;
    cl.clGetKernelWorkGroupInfo(kernel, cl.device, property, sizeof value, &value, NULL);
    return (uint32_t)MIN(value, UINT32_MAX);
}

static ze_result_t function_create(Function *function) {
    bool is_called = function->signature->is_group_function;
    GroupFunction run_group =
        is_called ? address_of_function(function->module, GROUP_FUNCTION_NAME) : NULL;
    REQUIRE(run_group || !is_called, MODULE_BUILD_FAILURE,
            "the OpenCL runtime does not tell where the code of kernel %.200s is",
            function->signature->name);
    int32_t status;
    void *kernel = cl.clCreateKernel(function->module->native, function->signature->name, &status);
    REQUIRE(kernel, MODULE_BUILD_FAILURE, "OpenCL could not create kernel %.200s (error %d)",
            function->signature->name, status);
    size_t block_size = function->signature->block_size;
    OpenCLFunction *native = calloc(1, sizeof *native + 2 * block_size);
    if (!native) {
        cl.clReleaseKernel(kernel);
        return OUT_OF_MEMORY();
    }
    native->queued = (OpenCLKernel){kernel, PTHREAD_MUTEX_INITIALIZER, false, native->blocks};
    native->at_once =
        (OpenCLKernel){NULL, PTHREAD_MUTEX_INITIALIZER, false, native->blocks + block_size};
    function->native = native;
    native->run_group = run_group;
    function->max_group_size = MAX(kernel_property(kernel, CL_KERNEL_WORK_GROUP_SIZE), 1);
    function->local_size = kernel_property(kernel, CL_KERNEL_LOCAL_MEM_SIZE);
    function->private_size = kernel_property(kernel, CL_KERNEL_PRIVATE_MEM_SIZE);
    return ZE_RESULT_SUCCESS;
}

static void release_kernel(OpenCLKernel *native) {
    if (native->kernel)
        cl.clReleaseKernel(native->kernel);
    pthread_mutex_destroy(&native->lock);
}

static void function_destroy(Function *function) {
    OpenCLFunction *native = function->native;
    release_kernel(&native->queued);
    release_kernel(&native->at_once);
    free(native);
}

static ze_result_t create_stream(Stream *stream) {
    int32_t status;
    void *queue = cl.clCreateCommandQueueWithProperties(cl.context, cl.device, NULL, &status);
    TRY(check(status, "clCreateCommandQueueWithProperties"));
    OpenCLStream *native = malloc(sizeof *native);
    if (!native) {
        cl.clReleaseCommandQueue(queue);
        return OUT_OF_MEMORY();
    }
    *native = (OpenCLStream){.queue = queue};
    if (cl.runs_on_caller) {
        const uint64_t local[] = {CL_QUEUE_PROPERTIES, (uint64_t)1 << QUEUE_ON_CALLER_BIT, 0};
        native->at_once = cl.clCreateCommandQueueWithProperties(cl.context, cl.device, local, NULL);
    }
    stream->native = native;
    return ZE_RESULT_SUCCESS;
}

static void destroy_stream(Stream *stream) {
    OpenCLStream *native = stream->native;
    cl.clReleaseCommandQueue(native->queue);
    if (native->at_once)
        cl.clReleaseCommandQueue(native->at_once);
    limit_threads(&native->limit, 0);
    free(native);
}

static ze_result_t check_launch(void *event) {
    int32_t status;
    TRY(CALL(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status,
             NULL));
    REQUIRE(status >= 0, UNKNOWN,
            "the OpenCL runtime could not run a kernel (error %d); PoCL compiles each at its first "
            "launch, and needs the linker ld on PATH and room in its cache",
            status);
    return ZE_RESULT_SUCCESS;
}

static Bell launch_bell;

static void ring_launch_bell(void *event, int32_t status, void *unused) {
    (void)event, (void)status, (void)unused;
    bell_ring(&launch_bell);
}

/* oneTBB keeps one worker even at a limit of one thread, and clFinish would add the caller. */
static ze_result_t wait_without_helping(OpenCLStream *native) {
    void *last = native->events[native->unfinished - 1];
    TRY(CALL(clSetEventCallback, last, CL_COMPLETE, ring_launch_bell, NULL));
    TRY(CALL(clFlush, native->queue));
    for (int32_t status;;) {
        unsigned seen = bell_read(&launch_bell);
        TRY(CALL(clGetEventInfo, last, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status,
                 NULL));
        if (status <= CL_COMPLETE)
            return ZE_RESULT_SUCCESS;
        bell_wait(&launch_bell, seen, NO_DEADLINE);
    }
}

/* clFinish succeeds even if a kernel never ran. Only the kernel's event tells. */
static ze_result_t finish_stream(Stream *stream) {
    OpenCLStream *native = stream->native;
    if (!native->unfinished)
        return ZE_RESULT_SUCCESS;
    ze_result_t result =
        native->limit.threads == 1 ? wait_without_helping(native) : CALL(clFinish, native->queue);
    for (uint32_t i = 0; i < native->unfinished; i++) {
        if (result == ZE_RESULT_SUCCESS)
            result = check_launch(native->events[i]);
        cl.clReleaseEvent(native->events[i]);
    }
    native->unfinished = 0;
    limit_threads(&native->limit, 0);
    return result;
}

static ze_result_t set_argument(void *kernel, uint32_t index, const Argument *argument,
                                const char *value) {
    if (argument->kind == ARGUMENT_VALUE)
        return CALL(clSetKernelArg, kernel, index, argument->size, value);
    uintptr_t word;
    memcpy(&word, value, sizeof word);
    if (argument->kind == ARGUMENT_LOCAL)
        return CALL(clSetKernelArg, kernel, index, word, NULL);
    return CALL(set_pointer_argument, kernel, index, (const void *)word);
}

static ze_result_t set_changed_arguments(OpenCLKernel *native, const Signature *signature,
                                         const char *block) {
    bool had_arguments = native->has_arguments;
    native->has_arguments = false;
    for (uint32_t i = 0; i < signature->argument_count; i++) {
        const Argument *argument = &signature->arguments[i];
        const char *value = block + argument->offset;
        if (!had_arguments || memcmp(value, native->block + argument->offset, argument->size) != 0)
            TRY(set_argument(native->kernel, i, argument, value));
    }
    memcpy(native->block, block, signature->block_size);
    native->has_arguments = true;
    return ZE_RESULT_SUCCESS;
}

/* Needs the kernel's lock. */
static ze_result_t enqueue(void *queue, OpenCLKernel *native, const Launch *launch,
                           const char *block, void **event) {
    size_t global[3], local[3];
    for (int axis = 0; axis < 3; axis++) {
        local[axis] = launch->group_size[axis];
        global[axis] = local[axis] * launch->groups[axis];
    }
    TRY(set_changed_arguments(native, launch->function->signature, block));
    return CALL(clEnqueueNDRangeKernel, queue, native->kernel, 3, NULL, global, local, 0, NULL,
                event);
}

static ze_result_t run_at_once(void *queue, OpenCLKernel *native, const Launch *launch,
                               const char *block) {
    const Function *function = launch->function;
    int32_t status = CL_SUCCESS;
    void *event;
    if (!native->kernel)
        native->kernel =
            cl.clCreateKernel(function->module->native, function->signature->name, &status);
    TRY(check(status, "clCreateKernel"));
    TRY(enqueue(queue, native, launch, block, &event));
    ze_result_t result = CALL(clFinish, queue);
    if (result == ZE_RESULT_SUCCESS)
        result = check_launch(event);
    cl.clReleaseEvent(event);
    return result;
}

int dnnlLzLendThreads(const dnnl_lz_threads_t *threads) {
    return team_borrow(cl.find_function ? threads : NULL);
}

static ze_result_t launch_kernel(Stream *stream, const Launch *launch, const char *block) {
    OpenCLFunction *function = launch->function->native;
    OpenCLStream *native = stream->native;
    unsigned limit = stream->thread_limit, threads = limit ? MIN(limit, cl.threads) : cl.threads;
    if (function->run_group) {
        TRY(finish_stream(stream));
        return call_directly(function->run_group, launch, block, threads);
    }
    if (native->unfinished == MAX_UNFINISHED)
        TRY(finish_stream(stream));
    bool is_one_group = launch->groups[0] == 1 && launch->groups[1] == 1 && launch->groups[2] == 1;
    /* Handing one group to the runtime's threads would only wake them. */
    if (is_one_group && native->at_once && !native->unfinished &&
        pthread_mutex_trylock(&function->at_once.lock) == 0) {
        ze_result_t result = run_at_once(native->at_once, &function->at_once, launch, block);
        pthread_mutex_unlock(&function->at_once.lock);
        return result;
    }
    if (!is_one_group)
        limit_threads(&native->limit, threads < cl.cores ? threads : 0);
    pthread_mutex_lock(&function->queued.lock);
    ze_result_t result = enqueue(native->queue, &function->queued, launch, block,
                                 &native->events[native->unfinished]);
    pthread_mutex_unlock(&function->queued.lock);
    native->unfinished += result == ZE_RESULT_SUCCESS;
    return result;
}

const Backend opencl_backend = {
    .name = "opencl",
    .discover = opencl_discover,
    .open = open_device,
    .allocate = host_allocate,
    .deallocate = host_deallocate,
    .compile = compile,
    .load = load,
    .save = save,
    .unload = unload,
    .function_create = function_create,
    .function_destroy = function_destroy,
    .find_variable = find_variable,
    .find_callable = find_callable,
    .stream_create = create_stream,
    .stream_destroy = destroy_stream,
    .stream_finish = finish_stream,
    .launch = launch_kernel,
};
