/* Intel's driver, except that requests for residency succeed.
 *
 * A simulated device has nothing to serve them, and SYCL makes one for each allocation. This
 * library is linked against the driver, so the loader finds every other table there. */
#include <dlfcn.h>
#include <stdint.h>

enum { MAKE_MEMORY_RESIDENT = 4, EVICT_MEMORY = 5 }; /* slots of the context's table */

static uint32_t succeed(void) {
    return 0;
}

uint32_t zeGetContextProcAddrTable(uint32_t version, void **table) {
    void *driver = dlopen("libze_intel_gpu.so.1", RTLD_NOW | RTLD_NOLOAD);
    uint32_t (*fill)(uint32_t, void **) = dlsym(driver, __func__);
    uint32_t result = fill(version, table);
    table[MAKE_MEMORY_RESIDENT] = table[EVICT_MEMORY] = succeed;
    return result;
}
