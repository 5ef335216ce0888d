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
static const Slot slots_1_7[] = {ZE_FUNCTIONS_1_7(SLOT)};
static const Slot slots_1_9[] = {ZE_FUNCTIONS_1_9(SLOT)};
static const Slot slots_1_10[] = {ZE_FUNCTIONS_1_10(SLOT)};
static const Slot slots_1_15[] = {ZE_FUNCTIONS_1_15(SLOT)};

typedef struct {
    const char *table;
    unsigned length;
} Length;

/* The Level Zero 1.4 tables in which the driver has gaps. */
static const Length lengths_1_4[] = {
    {"Driver", 6},    {"Device", 18}, {"Context", 9},     {"CommandList", 28},
    {"EventPool", 5}, {"Module", 9},  {"Kernel", 12},     {"Mem", 10},
    {"Image", 4},     {"Sampler", 2}, {"PhysicalMem", 2}, {"VirtualMem", 7},
};

/* The tables that have since gained functions for images, sharing or virtual memory. */
static const Length lengths_1_17[] = {
    {"EventPool", 8}, {"Event", 17},   {"Mem", 13},        {"MemExp", 4},
    {"Image", 5},     {"ImageExp", 3}, {"PhysicalMem", 3},
};

/* An empty slot would make a loader that wraps handles answer "uninitialized". */
static ze_result_t unsupported(void) {
    return FAIL(UNSUPPORTED_FEATURE, "the portable driver does not implement this function");
}

static void refuse_slots(const char *name, const Length *lengths, size_t count, Entry *table) {
    for (size_t i = 0; i < count; i++)
        for (unsigned slot = 0; strcmp(lengths[i].table, name) == 0 && slot < lengths[i].length;)
            table[slot++] = (Entry)unsupported;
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
    refuse_slots(name, lengths_1_4, COUNT_OF(lengths_1_4), table);
    if (ZE_MINOR_VERSION(version) >= 17)
        refuse_slots(name, lengths_1_17, COUNT_OF(lengths_1_17), table);
    fill_slots(name, slots_1_4, COUNT_OF(slots_1_4), table);
    if (ZE_MINOR_VERSION(version) >= 6)
        fill_slots(name, slots_1_6, COUNT_OF(slots_1_6), table);
    if (ZE_MINOR_VERSION(version) >= 7)
        fill_slots(name, slots_1_7, COUNT_OF(slots_1_7), table);
    if (ZE_MINOR_VERSION(version) >= 9)
        fill_slots(name, slots_1_9, COUNT_OF(slots_1_9), table);
    if (ZE_MINOR_VERSION(version) >= 10)
        fill_slots(name, slots_1_10, COUNT_OF(slots_1_10), table);
    if (ZE_MINOR_VERSION(version) >= 15)
        fill_slots(name, slots_1_15, COUNT_OF(slots_1_15), table);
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
CORE(CommandListExp)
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
CORE(MemExp)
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
