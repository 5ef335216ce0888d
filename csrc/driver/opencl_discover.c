/* Finds an OpenCL runtime with a CPU device that takes SPIR-V. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cores.h"
#include "opencl.h"
#include "team.h"

#pragma GCC visibility push(default)
#include "portable_driver.h"
#include "threads.h"
#pragma GCC visibility pop

#define INTEL_RUNTIME "libintelocl.so"
#define MAX_PLATFORMS 8
#define TEXT_SIZE 8192
/* From <prefix>/lib/pythonX.Y/site-packages/dnnl_lz/ up to <prefix>/lib, with room to spare. */
#define PARENT_DIRECTORIES 5

OpenCL cl;
static char suggested_runtime[PATH_MAX];

void dnnlLzSetOpenCLRuntime(const char *path) {
    snprintf(suggested_runtime, sizeof suggested_runtime, "%s", path ? path : "");
}

/* Properties are 32 or 64 bits wide; the driver is built for little-endian hosts only. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "needs a little-endian host");
static uint64_t number_of(uint32_t property) {
    uint64_t value = 0;
    cl.clGetDeviceInfo(cl.device, property, sizeof value, &value, NULL);
    return value;
}

static const char *text_of(uint32_t property, char text[TEXT_SIZE]) {
    if (cl.clGetDeviceInfo(cl.device, property, TEXT_SIZE, text, NULL) != CL_SUCCESS)
        text[0] = '\0';
    return text;
}

static uint32_t highest_spirv_version(void) {
    static const char prefix[] = "SPIR-V_1.";
    char text[TEXT_SIZE];
    uint32_t highest = 0;
    for (const char *at = text_of(CL_DEVICE_IL_VERSION, text); (at = strstr(at, prefix));) {
        at += strlen(prefix);
        highest = MAX(highest, (uint32_t)ZE_MAKE_VERSION(1, *at - '0'));
    }
    return highest;
}

/* PoCL offers every size up to its largest work-group, of which the powers of two are kept. */
static void describe_sub_groups(ze_device_compute_properties_t *compute) {
    size_t bytes = 0;
    cl.clGetDeviceInfo(cl.device, CL_DEVICE_SUB_GROUP_SIZES_INTEL, 0, NULL, &bytes);
    size_t *offered = calloc(bytes, 1);
    if (!offered)
        return;
    cl.clGetDeviceInfo(cl.device, CL_DEVICE_SUB_GROUP_SIZES_INTEL, bytes, offered, NULL);
    for (size_t i = 0; i < bytes / sizeof *offered; i++)
        if (__builtin_popcountl(offered[i]) == 1 &&
            compute->numSubGroupSizes < ZE_SUBGROUPSIZE_COUNT)
            compute->subGroupSizes[compute->numSubGroupSizes++] = (uint32_t)offered[i];
    free(offered);
}

static void describe_groups(ze_device_compute_properties_t *compute) {
    size_t sizes[ZE_SUBGROUPSIZE_COUNT] = {0};
    cl.clGetDeviceInfo(cl.device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL);
    compute->maxTotalGroupSize = (uint32_t)number_of(CL_DEVICE_MAX_WORK_GROUP_SIZE);
    compute->maxGroupSizeX = (uint32_t)sizes[0];
    compute->maxGroupSizeY = (uint32_t)sizes[1];
    compute->maxGroupSizeZ = (uint32_t)sizes[2];
    compute->maxGroupCountX = compute->maxGroupCountY = compute->maxGroupCountZ = UINT32_MAX;
    compute->maxSharedLocalMemory = (uint32_t)number_of(CL_DEVICE_LOCAL_MEM_SIZE);
    describe_sub_groups(compute);
}

static void describe_modules(ze_device_module_properties_t *module) {
    char extensions[TEXT_SIZE];
    text_of(CL_DEVICE_EXTENSIONS, extensions);
    module->spirvVersionSupported = highest_spirv_version();
    module->maxArgumentsSize = (uint32_t)number_of(CL_DEVICE_MAX_PARAMETER_SIZE);
    module->printfBufferSize = (uint32_t)number_of(CL_DEVICE_PRINTF_BUFFER_SIZE);
    if (strstr(extensions, "cl_khr_fp16"))
        module->flags |= ZE_DEVICE_MODULE_FLAG_FP16;
    if (strstr(extensions, "cl_khr_fp64"))
        module->flags |= ZE_DEVICE_MODULE_FLAG_FP64;
    if (strstr(extensions, "cl_khr_int64_base_atomics"))
        module->flags |= ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS;
}

static void adapt_to_pocl(Device *device) {
    /* It reports the least that OpenCL allows, but passes arguments by address and has no limit. */
    device->module.maxArgumentsSize = MAX_ARGUMENT_BYTES;
    /* Its default way to run a work-group gives wrong results for some kernels with barriers, and
     * only the environment can choose another. */
    setenv("POCL_WORK_GROUP_METHOD", "cbs", false);
}

static void describe(Device *device, const char *path, Buffer *report) {
    ze_device_properties_t *properties = &device->properties;
    char text[TEXT_SIZE], target[1024];
    snprintf(properties->name, sizeof properties->name, "%.255s", text_of(CL_DEVICE_NAME, text));
    for (size_t end = strlen(properties->name); end && properties->name[end - 1] == ' '; end--)
        properties->name[end - 1] = '\0';
    properties->type = ZE_DEVICE_TYPE_CPU;
    properties->vendorId = (uint32_t)number_of(CL_DEVICE_VENDOR_ID);
    properties->flags = ZE_DEVICE_PROPERTY_FLAG_INTEGRATED;
    properties->coreClockRate = (uint32_t)number_of(CL_DEVICE_MAX_CLOCK_FREQUENCY);
    properties->numThreadsPerEU = properties->numEUsPerSubslice = 1;
    cl.cores = (unsigned)number_of(CL_DEVICE_MAX_COMPUTE_UNITS);
    properties->numSubslicesPerSlice = cl.threads = MIN(cl.cores, usable_cores());
    cl.runs_on_caller =
        strstr(text_of(CL_DEVICE_EXTENSIONS, text), "cl_intel_exec_by_local_thread");
    properties->physicalEUSimdWidth =
        MAX((uint32_t)number_of(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT), 1);
    identify(properties->uuid.id, properties->name);
    describe_groups(&device->compute);
    describe_modules(&device->module);
    /* The two APIs use the same bits. A runtime without the extension leaves zeros. */
    device->float_atomics.fp16Flags =
        (uint32_t)number_of(CL_DEVICE_HALF_FP_ATOMIC_CAPABILITIES_EXT);
    device->float_atomics.fp32Flags =
        (uint32_t)number_of(CL_DEVICE_SINGLE_FP_ATOMIC_CAPABILITIES_EXT);
    device->float_atomics.fp64Flags =
        (uint32_t)number_of(CL_DEVICE_DOUBLE_FP_ATOMIC_CAPABILITIES_EXT);
    device->memory.maxBusWidth = 64; /* of one channel; the system does not tell how many it has */
    if (strstr(text_of(CL_DEVICE_VERSION, text), "PoCL"))
        adapt_to_pocl(device);
    device->memory.totalSize = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    snprintf(device->memory.name, sizeof device->memory.name, "system memory");
    device->cache_size = number_of(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
#ifdef _SC_LEVEL3_CACHE_SIZE
    device->cache_size = (size_t)MAX((long)device->cache_size, sysconf(_SC_LEVEL3_CACHE_SIZE));
#endif
    /* Virtual machines give different processors one name, so the vector width counts too. */
    snprintf(target, sizeof target, "%s, %u lanes, runtime %.200s", properties->name,
             properties->physicalEUSimdWidth, text_of(CL_DRIVER_VERSION, text));
    identify(device->module.nativeKernelSupported.id, target);
    buffer_printf(report, "%s in %s", target, path);
}

/* An object of an installable client driver begins with a pointer to its dispatch table. */
static bool bind_platform(void *platform) {
    void **table = *(void ***)platform;
    cl.clGetDeviceIDs = table[OPENCL_SLOT_clGetDeviceIDs];
    cl.clGetDeviceInfo = table[OPENCL_SLOT_clGetDeviceInfo];
    if (cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &cl.device, NULL) != CL_SUCCESS ||
        !highest_spirv_version())
        return false;
#define BIND(result, name, slot, parameters)                                                       \
    if (!(cl.name = table[slot]))                                                                  \
        return false;
    OPENCL_FUNCTIONS(BIND)
    cl.set_pointer_argument =
        cl.clGetExtensionFunctionAddressForPlatform(platform, "clSetKernelArgMemPointerINTEL");
    if (!cl.set_pointer_argument)
        cl.set_pointer_argument = cl.clSetKernelArgSVMPointer;
    cl.find_variable = cl.clGetExtensionFunctionAddressForPlatform(
        platform, "clGetDeviceGlobalVariablePointerINTEL");
    cl.find_function =
        cl.clGetExtensionFunctionAddressForPlatform(platform, "clGetDeviceFunctionPointerINTEL");
    return true;
}

/* PoCL starts its threads as it is loaded, and only the environment can tell it how many. */
static void limit_pocl(void) {
    char count[16];
    snprintf(count, sizeof count, "%u", usable_cores());
    if (usable_cores() < sysconf(_SC_NPROCESSORS_ONLN))
        setenv("POCL_CPU_MAX_CU_COUNT", count, false);
}

static bool try_runtime(Driver *driver, const char *path, Buffer *report) {
    if (strstr(path, "libpocl"))
        limit_pocl();
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        buffer_printf(report, "%s; ", dlerror());
        return false;
    }
    void *(*get_extension)(const char *) = dlsym(library, "clGetExtensionFunctionAddress");
    int32_t (*get_platforms)(uint32_t, void **, uint32_t *) =
        get_extension ? get_extension("clIcdGetPlatformIDsKHR") : NULL;
    void *platforms[MAX_PLATFORMS];
    uint32_t count = 0;
    if (!get_platforms || get_platforms(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS)
        count = 0;
    for (uint32_t i = 0; i < MIN(count, MAX_PLATFORMS); i++) {
        if (bind_platform(platforms[i])) {
            describe(driver_add_device(driver), path, report);
            return true;
        }
    }
    buffer_printf(report, "%s has no CPU device that takes SPIR-V; ", path);
    return false;
}

static bool try_intel_runtime(Driver *driver, const char *directory, const char *below,
                              Buffer *report) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s%s/" INTEL_RUNTIME, directory, below);
    return length < PATH_MAX && strcmp(path, suggested_runtime) != 0 && access(path, R_OK) == 0 &&
           try_runtime(driver, path, report);
}

/* pip puts the runtime in the lib directory of the environment that holds this library. */
static bool try_beside_driver(Driver *driver, Buffer *report) {
    Dl_info self;
    char directory[PATH_MAX];
    if (!dladdr(&cl, &self) || !realpath(self.dli_fname, directory))
        return false;
    char *slash;
    for (int i = 0; i < PARENT_DIRECTORIES && (slash = strrchr(directory, '/')); i++) {
        *slash = '\0';
        if (try_intel_runtime(driver, directory, "", report))
            return true;
        if (slash - directory >= 2 && strcmp(slash - 2, "64") == 0) { /* lib64 beside lib */
            if (try_intel_runtime(driver, directory, "/../lib", report))
                return true;
        }
    }
    return false;
}

/* Each .icd file holds the name of one runtime's library. */
static bool try_icd_files(Driver *driver, const char *directory, const char *below,
                          Buffer *report) {
    char pattern[PATH_MAX], path[PATH_MAX];
    glob_t files;
    snprintf(pattern, sizeof pattern, "%s%s/*.icd", directory, below);
    if (glob(pattern, 0, NULL, &files) != 0)
        return false;
    bool is_found = false;
    for (size_t i = 0; i < files.gl_pathc && !is_found; i++) {
        FILE *file = fopen(files.gl_pathv[i], "re");
        if (!file)
            continue;
        if (fgets(path, sizeof path, file)) {
            path[strcspn(path, "\r\n")] = '\0';
            /* NVIDIA's has no CPU, and starting it would keep forked children from CUDA. */
            is_found =
                *path && !strstr(path, "libnvidia-opencl") && try_runtime(driver, path, report);
        }
        fclose(file);
    }
    globfree(&files);
    return is_found;
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool try_all(Driver *driver, Buffer *report) {
    static const char vendors[] = "/etc/OpenCL/vendors";
    const char *chosen = setting("DNNL_LZ_OPENCL_RUNTIME"), *icds = setting("OCL_ICD_VENDORS");
    const char *prefixes[] = {setting("VIRTUAL_ENV"), setting("CONDA_PREFIX")};
    if (chosen)
        return try_runtime(driver, chosen, report);
    if ((*suggested_runtime && try_runtime(driver, suggested_runtime, report)) ||
        try_beside_driver(driver, report))
        return true;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (prefixes[i] && (try_intel_runtime(driver, prefixes[i], "/lib", report) ||
                            try_icd_files(driver, prefixes[i], vendors, report)))
            return true;
    return try_icd_files(driver, icds ? icds : vendors, "", report);
}

void opencl_discover(Driver *driver, Buffer *report) {
    make_room_on_stacks();
    team_take_cores();
    if (!usable_cores())
        buffer_printf(report, THREADS_VARIABLE " must be a whole number, at least 1");
    else if (!try_all(driver, report))
        buffer_printf(report, "found no runtime that runs SPIR-V on the CPU");
}
