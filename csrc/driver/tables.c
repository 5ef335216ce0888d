/* The dispatch tables through which a Level Zero loader calls the driver. */
#include <string.h>

#include "driver.h"

typedef void (*Entry)(void);

typedef struct {
    const char *table;
    unsigned slot;
    Entry function;
} Slot;

#define SLOT(name, table, slot, parameters, arguments) {#table, slot, (Entry)name},
static const Slot slots_1_4[] = {ZE_FUNCTIONS_1_4(SLOT)};
static const Slot slots_1_6[] = {ZE_FUNCTIONS_1_6(SLOT)};

/* The length of the Level Zero 1.4 tables in which the driver has gaps. */
static const struct {
    const char *table;
    unsigned length;
} lengths[] = {
    {"Driver", 6},    {"Device", 18}, {"Context", 9},     {"CommandList", 28},
    {"EventPool", 5}, {"Module", 9},  {"Kernel", 12},     {"Mem", 10},
    {"Image", 4},     {"Sampler", 2}, {"PhysicalMem", 2}, {"VirtualMem", 7},
};

/* An empty slot would make a loader that wraps handles answer "uninitialized". */
static ze_result_t unsupported(void) {
    return FAIL(UNSUPPORTED_FEATURE, "the portable driver does not implement this function");
}

static void fill_slots(const char *name, const Slot *slots, size_t count, Entry *table) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(slots[i].table, name) == 0)
            table[slots[i].slot] = slots[i].function;
}

/* The loader owns the table, which is only as long as the version it asks for. */
static ze_result_t fill_table(const char *name, ze_api_version_t version, Entry *table) {
    REQUIRE_POINTER(table);
    REQUIRE(ZE_MAJOR_VERSION(version) == 1 && ZE_MINOR_VERSION(version) >= 4, UNSUPPORTED_VERSION,
            "the portable driver needs a loader for Level Zero 1.4 or later");
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        for (unsigned slot = 0; strcmp(lengths[i].table, name) == 0 && slot < lengths[i].length;)
            table[slot++] = (Entry)unsupported;
    fill_slots(name, slots_1_4, COUNT_OF(slots_1_4), table);
    if (ZE_MINOR_VERSION(version) >= 6)
        fill_slots(name, slots_1_6, COUNT_OF(slots_1_6), table);
    return ZE_RESULT_SUCCESS;
}

#define GETTER(function, name)                                                                     \
    EXPORT ze_result_t function(ze_api_version_t version, Entry *table) {                          \
        return fill_table(name, version, table);                                                   \
    }
#define CORE(table) GETTER(zeGet##table##ProcAddrTable, #table)
/* Older loaders insist on the getters of the tools and system management tables too. */
#define TOOLS(table) GETTER(zetGet##table##ProcAddrTable, "")
#define SYSMAN(table) GETTER(zesGet##table##ProcAddrTable, "")

CORE(Global)
CORE(Driver)
CORE(Device)
CORE(DeviceExp)
CORE(Context)
CORE(CommandQueue)
CORE(CommandList)
CORE(Image)
CORE(ImageExp)
CORE(Fence)
CORE(EventPool)
CORE(Event)
CORE(EventExp)
CORE(Module)
CORE(ModuleBuildLog)
CORE(Kernel)
CORE(KernelExp)
CORE(Sampler)
CORE(PhysicalMem)
CORE(Mem)
CORE(VirtualMem)
CORE(FabricVertexExp)
CORE(FabricEdgeExp)

TOOLS(Device)
TOOLS(Context)
TOOLS(CommandList)
TOOLS(Module)
TOOLS(Kernel)
TOOLS(MetricGroup)
TOOLS(MetricGroupExp)
TOOLS(Metric)
TOOLS(MetricStreamer)
TOOLS(MetricQueryPool)
TOOLS(MetricQuery)
TOOLS(TracerExp)
TOOLS(Debug)

SYSMAN(Driver)
SYSMAN(Device)
SYSMAN(Scheduler)
SYSMAN(PerformanceFactor)
SYSMAN(Power)
SYSMAN(Frequency)
SYSMAN(Engine)
SYSMAN(Standby)
SYSMAN(Firmware)
SYSMAN(Memory)
SYSMAN(FabricPort)
SYSMAN(Temperature)
SYSMAN(Psu)
SYSMAN(Fan)
SYSMAN(Led)
SYSMAN(Ras)
SYSMAN(Diagnostics)
