/* Runs a SPIR-V kernel with nothing but Level Zero's own headers and loader.
 * docs/driver.md shows how to build it and run it on the portable driver. */
#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 4096, GROUP_SIZE = 64, MAX_HANDLES = 16, MAX_MODULE_SIZE = 1 << 20 };

#define CHECK(call) check(call, #call)

static void check(ze_result_t result, const char *call) {
    if (result != ZE_RESULT_SUCCESS) {
        fprintf(stderr, "%s failed with 0x%x\n", call, (unsigned)result);
        exit(EXIT_FAILURE);
    }
}

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

/* The first device that takes SPIR-V, and its driver. */
static ze_device_handle_t find_device(ze_driver_handle_t *driver) {
    ze_driver_handle_t drivers[MAX_HANDLES];
    uint32_t driver_count = MAX_HANDLES;
    CHECK(zeInit(0));
    CHECK(zeDriverGet(&driver_count, drivers));
    for (uint32_t i = 0; i < driver_count; i++) {
        ze_device_handle_t device;
        uint32_t device_count = 1;
        CHECK(zeDeviceGet(drivers[i], &device_count, &device));
        if (device_count == 0)
            continue;
        ze_device_module_properties_t modules = {.stype =
                                                     ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES};
        CHECK(zeDeviceGetModuleProperties(device, &modules));
        if (modules.spirvVersionSupported) {
            *driver = drivers[i];
            return device;
        }
    }
    fail("no device takes SPIR-V");
}

static uint32_t find_compute_group(ze_device_handle_t device) {
    ze_command_queue_group_properties_t groups[MAX_HANDLES];
    uint32_t count = MAX_HANDLES;
    for (uint32_t i = 0; i < count; i++)
        groups[i] = (ze_command_queue_group_properties_t){
            .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
    CHECK(zeDeviceGetCommandQueueGroupProperties(device, &count, groups));
    for (uint32_t i = 0; i < count; i++)
        if (groups[i].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE)
            return i;
    fail("the device cannot run kernels");
}

static ze_module_handle_t build_module(ze_context_handle_t context, ze_device_handle_t device,
                                       const char *path) {
    static uint8_t code[MAX_MODULE_SIZE];
    FILE *file = fopen(path, "rb");
    if (!file)
        fail("cannot open the SPIR-V file");
    ze_module_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
                             .format = ZE_MODULE_FORMAT_IL_SPIRV,
                             .inputSize = fread(code, 1, sizeof code, file),
                             .pInputModule = code};
    fclose(file);
    ze_module_handle_t module;
    CHECK(zeModuleCreate(context, device, &desc, &module, NULL));
    return module;
}

static float *allocate_shared(ze_context_handle_t context, ze_device_handle_t device) {
    ze_device_mem_alloc_desc_t device_desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    ze_host_mem_alloc_desc_t host_desc = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    void *memory;
    CHECK(zeMemAllocShared(context, &device_desc, &host_desc, COUNT * sizeof(float), 0, device,
                           &memory));
    return memory;
}

static void launch_and_wait(ze_context_handle_t context, ze_device_handle_t device,
                            ze_kernel_handle_t kernel) {
    uint32_t group = find_compute_group(device);
    ze_command_queue_desc_t queue_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                          .ordinal = group};
    ze_command_list_desc_t list_desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                        .commandQueueGroupOrdinal = group};
    ze_group_count_t groups = {COUNT / GROUP_SIZE, 1, 1};
    ze_command_queue_handle_t queue;
    ze_command_list_handle_t list;
    CHECK(zeCommandQueueCreate(context, device, &queue_desc, &queue));
    CHECK(zeCommandListCreate(context, device, &list_desc, &list));
    CHECK(zeKernelSetGroupSize(kernel, GROUP_SIZE, 1, 1));
    CHECK(zeCommandListAppendLaunchKernel(list, kernel, &groups, NULL, 0, NULL));
    CHECK(zeCommandListClose(list));
    CHECK(zeCommandQueueExecuteCommandLists(queue, 1, &list, NULL));
    CHECK(zeCommandQueueSynchronize(queue, UINT64_MAX));
    CHECK(zeCommandListDestroy(list));
    CHECK(zeCommandQueueDestroy(queue));
}

/* Computes y = 3 x + y, and returns how many results are right. */
static int run_saxpy(ze_context_handle_t context, ze_device_handle_t device,
                     ze_kernel_handle_t kernel) {
    float *x = allocate_shared(context, device), *y = allocate_shared(context, device);
    for (int i = 0; i < COUNT; i++) {
        x[i] = (float)i;
        y[i] = 1;
    }
    float a[2] = {3}; /* a loader may read 8 bytes of any argument */
    CHECK(zeKernelSetArgumentValue(kernel, 0, sizeof y, &y));
    CHECK(zeKernelSetArgumentValue(kernel, 1, sizeof x, &x));
    CHECK(zeKernelSetArgumentValue(kernel, 2, sizeof a[0], a));
    launch_and_wait(context, device, kernel);
    int right = 0;
    for (int i = 0; i < COUNT; i++)
        right += y[i] == (float)(3 * i + 1);
    CHECK(zeMemFree(context, x));
    CHECK(zeMemFree(context, y));
    return right;
}

int main(int count, char **arguments) {
    if (count != 2)
        fail("usage: saxpy SPIRV_FILE");
    ze_driver_handle_t driver;
    ze_device_handle_t device = find_device(&driver);
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    CHECK(zeDeviceGetProperties(device, &properties));

    ze_context_desc_t context_desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ze_kernel_desc_t kernel_desc = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "saxpy"};
    ze_context_handle_t context;
    ze_kernel_handle_t kernel;
    CHECK(zeContextCreate(driver, &context_desc, &context));
    ze_module_handle_t module = build_module(context, device, arguments[1]);
    CHECK(zeKernelCreate(module, &kernel_desc, &kernel));
    int right = run_saxpy(context, device, kernel);
    CHECK(zeKernelDestroy(kernel));
    CHECK(zeModuleDestroy(module));
    CHECK(zeContextDestroy(context));

    printf("%s: %d of %d results are right\n", properties.name, right, COUNT);
    return right == COUNT ? EXIT_SUCCESS : EXIT_FAILURE;
}
