/* Modules, their build logs and their native binaries. */
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "strict.h"

/* The last character is the version of the layout, Signature included. */
#define BINARY_MAGIC "\177DNNLLZ4"

/* A native binary is this header, the signatures, then the back end's own binary. Runtimes may
 * crash on a damaged or foreign binary, so they see only what this driver made for this device. */
typedef struct {
    char magic[8];
    uint64_t checksum; /* of all that follows it */
    ze_native_kernel_uuid_t target;
    uint32_t function_count;
    uint32_t allows_large_buffers;
    uint32_t spirv_version, uses_fp64;
} BinaryHeader;

struct _ze_module_build_log_handle_t {
    Buffer text;
};

static uint64_t binary_checksum(const void *binary, size_t size) {
    size_t start = offsetof(BinaryHeader, target);
    return checksum(0, (const char *)binary + start, size - start);
}

static bool is_native_binary(const ze_module_desc_t *desc) {
    return desc->format == ZE_MODULE_FORMAT_NATIVE && desc->inputSize >= sizeof(BinaryHeader) &&
           memcmp(desc->pInputModule, BINARY_MAGIC, strlen(BINARY_MAGIC)) == 0;
}

ze_result_t module_check_needs(const Module *module) {
    const Device *device = module->device;
    uint32_t supported = device->module.spirvVersionSupported;
    REQUIRE(module->spirv_version <= supported, MODULE_BUILD_FAILURE,
            "the module is SPIR-V %u.%u; the device takes up to 1.%u",
            ZE_MAJOR_VERSION(module->spirv_version), ZE_MINOR_VERSION(module->spirv_version),
            ZE_MINOR_VERSION(supported));
    REQUIRE(!module->uses_fp64 || device->module.flags & ZE_DEVICE_MODULE_FLAG_FP64,
            MODULE_BUILD_FAILURE, "the module uses double precision, which the device lacks");
    const Signature *signatures = (const Signature *)module->signatures.data;
    for (size_t i = 0; i < module->signatures.size / sizeof *signatures; i++) {
        uint32_t size = signatures[i].required_sub_group_size;
        bool is_offered = size == 0;
        for (uint32_t j = 0; j < device->compute.numSubGroupSizes; j++)
            is_offered |= device->compute.subGroupSizes[j] == size;
        REQUIRE(is_offered, MODULE_BUILD_FAILURE, "the device has no sub-groups of size %u", size);
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t load_binary(Module *module, const uint8_t *binary, size_t size, Buffer *log) {
    BinaryHeader header;
    memcpy(&header, binary, sizeof header);
    size_t signatures_size = header.function_count * sizeof(Signature);
    size_t offset = sizeof header + signatures_size;
    REQUIRE(header.checksum == binary_checksum(binary, size) && offset < size,
            INVALID_NATIVE_BINARY, "the native binary is cut short or damaged");
    REQUIRE(!memcmp(&header.target, &module->device->module.nativeKernelSupported,
                    sizeof header.target),
            INVALID_NATIVE_BINARY, "the native binary was made for another device or runtime");
    module->allows_large_buffers = header.allows_large_buffers;
    module->spirv_version = header.spirv_version;
    module->uses_fp64 = header.uses_fp64;
    buffer_append(&module->signatures, binary + sizeof header, signatures_size);
    if (module->signatures.failed)
        return OUT_OF_MEMORY();
    /* Strict mode takes the binaries of a lenient run, but holds them to its own limits. */
    TRY(module_check_needs(module));
    return module->device->backend->load(module, binary + offset, size - offset, log);
}

static ze_result_t save_binary(Module *module, Buffer *binary) {
    BinaryHeader header = {.target = module->device->module.nativeKernelSupported,
                           .function_count = module->function_count,
                           .allows_large_buffers = module->allows_large_buffers,
                           .spirv_version = module->spirv_version,
                           .uses_fp64 = module->uses_fp64};
    memcpy(header.magic, BINARY_MAGIC, sizeof header.magic);
    buffer_append(binary, &header, sizeof header);
    buffer_append(binary, module->signatures.data, module->signatures.size);
    TRY(module->device->backend->save(module, binary));
    if (binary->failed)
        return OUT_OF_MEMORY();
    ((BinaryHeader *)binary->data)->checksum = binary_checksum(binary->data, binary->size);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create_functions(Module *module) {
    const Signature *signatures = (const Signature *)module->signatures.data;
    size_t count = module->signatures.size / sizeof *signatures;
    uint32_t limit = module->device->module.maxArgumentsSize;
    module->functions = calloc(count + 1, sizeof *module->functions);
    if (!module->functions)
        return OUT_OF_MEMORY();
    for (size_t i = 0; i < count; i++) {
        REQUIRE(signatures[i].block_size <= limit, MODULE_BUILD_FAILURE,
                "kernel %.200s has %u bytes of arguments; the device takes %u", signatures[i].name,
                signatures[i].block_size, limit);
        module->functions[i] = (Function){.module = module, .signature = &signatures[i]};
        TRY(module->device->backend->function_create(&module->functions[i]));
        module->function_count++;
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t check_desc(const ze_module_desc_t *desc) {
    REQUIRE_POINTER(desc);
    REQUIRE_POINTER(desc->pInputModule);
    REQUIRE(desc->inputSize > 0, INVALID_SIZE, "the module is empty");
    REQUIRE(desc->format <= ZE_MODULE_FORMAT_NATIVE, INVALID_ENUMERATION, "unknown module format");
    const ze_module_constants_t *constants = desc->pConstants;
    for (uint32_t i = 0; constants && i < constants->numConstants; i++)
        REQUIRE(constants->pConstantIds && constants->pConstantValues &&
                    constants->pConstantValues[i],
                INVALID_NULL_POINTER, "specialization constant %u has no id or no value", i);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t build(Module *module, const ze_module_desc_t *desc, Buffer *log) {
    if (is_native_binary(desc)) {
        TRY(load_binary(module, desc->pInputModule, desc->inputSize, log));
    } else {
        module->allows_large_buffers =
            desc->pBuildFlags && strstr(desc->pBuildFlags, LARGE_BUFFER_FLAG);
        TRY(module->device->backend->compile(module, desc, log));
    }
    return create_functions(module);
}

static ze_result_t create_module(Context *context, Device *device, const ze_module_desc_t *desc,
                                 Module **out, Buffer *log) {
    CLEAR_RESULT(out);
    TRY(context_open_device(context, device));
    TRY(check_desc(desc));
    Module *module = malloc(sizeof *module);
    if (!module)
        return OUT_OF_MEMORY();
    *module = (Module){.references = 1, .context = context, .device = device};
    retain(&context->references);
    ze_result_t result = build(module, desc, log);
    if (result == ZE_RESULT_SUCCESS)
        *out = module;
    else
        module_release(module);
    return result;
}

ze_result_t zeModuleCreate(Context *context, Device *device, const ze_module_desc_t *desc,
                           Module **out, ze_module_build_log_handle_t *build_log) {
    Buffer log = {0};
    if (build_log && !(*build_log = malloc(sizeof **build_log)))
        return OUT_OF_MEMORY();
    ze_result_t result = create_module(context, device, desc, out, &log);
    if (result != ZE_RESULT_SUCCESS)
        buffer_printf(&log, "%s%s", log.size ? "\n" : "", error_text());
    if (build_log)
        (*build_log)->text = log;
    else
        buffer_free(&log);
    return result;
}

void module_release(Module *module) {
    if (!release_is_last(&module->references))
        return;
    const Backend *backend = module->device->backend;
    for (uint32_t i = 0; backend->function_destroy && i < module->function_count; i++)
        backend->function_destroy(&module->functions[i]);
    if (module->native)
        backend->unload(module);
    free(module->functions);
    buffer_free(&module->signatures);
    context_release(module->context);
    free(module);
}

ze_result_t zeModuleDestroy(Module *module) {
    REQUIRE_HANDLE(module);
    REQUIRE_IF_STRICT(module->kernel_count == 0, HANDLE_OBJECT_IN_USE,
                      "a module's kernels must be destroyed before it");
    module_release(module);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeModuleGetNativeBinary(Module *module, size_t *size, uint8_t *out) {
    REQUIRE_HANDLE(module);
    REQUIRE_POINTER(size);
    Buffer binary = {0};
    ze_result_t result = save_binary(module, &binary);
    if (result == ZE_RESULT_SUCCESS) {
        if (out && *size >= binary.size)
            memcpy(out, binary.data, binary.size);
        else if (out && *size)
            result = FAIL(INVALID_SIZE, "the native binary needs %zu bytes", binary.size);
        *size = binary.size;
    }
    buffer_free(&binary);
    return result;
}

ze_result_t zeModuleGetKernelNames(Module *module, uint32_t *count, const char **names) {
    REQUIRE_HANDLE(module);
    REQUIRE_POINTER(count);
    uint32_t wanted = items_to_write(count, names, module->function_count);
    for (uint32_t i = 0; i < wanted; i++)
        names[i] = module->functions[i].signature->name;
    return ZE_RESULT_SUCCESS;
}

Function *module_find_function(const Module *module, const char *name) {
    for (uint32_t i = 0; i < module->function_count; i++)
        if (strcmp(module->functions[i].signature->name, name) == 0)
            return &module->functions[i];
    return NULL;
}

ze_result_t zeModuleGetProperties(Module *module, ze_module_properties_t *properties) {
    REQUIRE_HANDLE(module);
    REQUIRE_POINTER(properties);
    properties->flags = 0; /* a module that needs another's symbols does not build */
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeModuleGetGlobalPointer(Module *module, const char *name, size_t *size, void **out) {
    REQUIRE_HANDLE(module);
    REQUIRE_POINTER(name);
    const Backend *backend = module->device->backend;
    REQUIRE(backend->find_variable, UNSUPPORTED_FEATURE,
            "the %s back end does not tell where variables are", backend->name);
    return backend->find_variable(module, name, size ? size : &(size_t){0},
                                  out ? out : &(void *){NULL});
}

ze_result_t zeModuleGetFunctionPointer(Module *module, const char *name, void **out) {
    REQUIRE_HANDLE(module);
    REQUIRE_POINTER(name);
    REQUIRE_POINTER(out);
    const Backend *backend = module->device->backend;
    REQUIRE(backend->find_callable, UNSUPPORTED_FEATURE,
            "the %s back end does not tell where functions are", backend->name);
    REQUIRE(!module_find_function(module, name), INVALID_FUNCTION_NAME,
            "%.200s is a kernel, which no other code can call", name);
    return backend->find_callable(module, name, out);
}

ze_result_t zeModuleBuildLogGetString(ze_module_build_log_handle_t log, size_t *size, char *text) {
    REQUIRE_HANDLE(log);
    return write_string(log->text.data ? log->text.data : "", size, text);
}

ze_result_t zeModuleBuildLogDestroy(ze_module_build_log_handle_t log) {
    REQUIRE_HANDLE(log);
    buffer_free(&log->text);
    free(log);
    return ZE_RESULT_SUCCESS;
}
