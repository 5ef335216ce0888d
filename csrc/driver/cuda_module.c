/* The CUDA back end: PTX to cubin, and cubin to kernels. */
#include <stdlib.h>
#include <string.h>

#include "cuda_backend.h"

#define LOG_SIZE 16384

typedef struct {
    void *module;
    Buffer cubin;
} CudaModule;

ze_result_t cuda_load(Module *module, const void *binary, size_t size, Buffer *log) {
    (void)log;
    IN_CONTEXT_OF(module->device);
    CudaModule *native = calloc(1, sizeof *native);
    if (!native)
        return OUT_OF_MEMORY();
    module->native = native;
    buffer_append(&native->cubin, binary, size);
    if (native->cubin.failed)
        return OUT_OF_MEMORY();
    if (memmem(binary, size, "vprintf", strlen("vprintf")))
        ((CudaDevice *)module->device->native)->prints = true;
    ze_result_t result =
        CUDA(module->device, cuModuleLoadData, &native->module, native->cubin.data);
    return result == ZE_RESULT_ERROR_UNKNOWN ? ZE_RESULT_ERROR_INVALID_NATIVE_BINARY : result;
}

static ze_result_t link_and_load(Module *module, void *linker, const Buffer *ptx, Buffer *log) {
    void *cubin;
    size_t size;
    TRY(CUDA(module->device, cuLinkAddData_v2, linker, CU_JIT_INPUT_PTX, ptx->data, ptx->size + 1,
             "module", 0, NULL, NULL));
    TRY(CUDA(module->device, cuLinkComplete, linker, &cubin, &size));
    return cuda_load(module, cubin, size, log);
}

/* Unlike cuModuleLoadData, the linker hands out the cubin that it makes. */
static ze_result_t compile_ptx(Module *module, const Buffer *ptx, Buffer *log) {
    IN_CONTEXT_OF(module->device);
    char errors[LOG_SIZE] = "";
    int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {errors, (void *)(sizeof errors - 1)};
    void *linker;
    TRY(CUDA(module->device, cuLinkCreate_v2, COUNT_OF(options), options, values, &linker));
    ze_result_t result = link_and_load(module, linker, ptx, log);
    cu.cuLinkDestroy(linker);
    buffer_printf(log, "%s", errors);
    return result == ZE_RESULT_ERROR_UNKNOWN ? ZE_RESULT_ERROR_MODULE_BUILD_FAILURE : result;
}

ze_result_t cuda_compile(Module *module, const ze_module_desc_t *desc, Buffer *log) {
    REQUIRE(desc->format == ZE_MODULE_FORMAT_NATIVE, MODULE_BUILD_FAILURE,
            "an NVIDIA GPU takes PTX, in the native format, and no SPIR-V");
    const CudaDevice *device = module->device->native;
    Buffer ptx = {0};
    ze_result_t result = ptx_prepare(desc->pInputModule, desc->inputSize, desc->pConstants,
                                     device->is_chained, &module->signatures, &ptx);
    if (result == ZE_RESULT_SUCCESS && module->signatures.size == 0)
        result = FAIL(MODULE_BUILD_FAILURE, "the PTX has no kernel");
    if (result == ZE_RESULT_SUCCESS)
        result = compile_ptx(module, &ptx, log);
    buffer_free(&ptx);
    return result;
}

ze_result_t cuda_save(Module *module, Buffer *binary) {
    const CudaModule *native = module->native;
    buffer_append(binary, native->cubin.data, native->cubin.size);
    return ZE_RESULT_SUCCESS;
}

void cuda_unload(Module *module) {
    IN_CONTEXT_OF(module->device);
    CudaModule *native = module->native;
    if (native->module)
        cu.cuModuleUnload(native->module);
    buffer_free(&native->cubin);
    free(native);
}

static uint32_t attribute(const Function *function, int which) {
    int value = 0;
    cu.cuFuncGetAttribute(&value, which, function->native);
    return (uint32_t)value;
}

ze_result_t cuda_function_create(Function *function) {
    Device *device = function->module->device;
    const CudaModule *module = function->module->native;
    IN_CONTEXT_OF(device);
    TRY(CUDA(device, cuModuleGetFunction, &function->native, module->module,
             function->signature->name));
    function->max_group_size = MAX(attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK), 1);
    function->local_size = attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    function->private_size = attribute(function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    if (!function->signature->local_count)
        return ZE_RESULT_SUCCESS;
    /* Without this, a launch gets at most 48 KiB. */
    return CUDA(device, cuFuncSetAttribute, function->native,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                (int)(device->compute.maxSharedLocalMemory - function->local_size));
}
