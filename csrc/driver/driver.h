/* The objects behind the driver's handles. docs/driver.md describes how they work together. */
#ifndef DNNL_LZ_DRIVER_DRIVER_H
#define DNNL_LZ_DRIVER_DRIVER_H

#include <pthread.h>

#include "signature.h"
#include "support.h"

#define DECLARE_FUNCTION(name, table, slot, parameters, arguments)                                 \
    EXPORT ze_result_t name parameters;
ZE_FUNCTIONS(DECLARE_FUNCTION)

#define MAX_DEVICES 16
#define SHORT_FILL_PATTERN 128
#define QUEUES_PER_GROUP 4
#define MIN_ALIGNMENT 256
#define LOCAL_ALIGNMENT 128

typedef struct _ze_driver_handle_t Driver;
typedef struct _ze_device_handle_t Device;
typedef struct _ze_context_handle_t Context;
typedef struct _ze_module_handle_t Module;
typedef struct _ze_kernel_handle_t Kernel;
typedef struct _ze_event_pool_handle_t EventPool;
typedef struct _ze_event_handle_t Event;
typedef struct _ze_command_list_handle_t List;
typedef struct Backend Backend;
typedef struct Recording Recording;
typedef struct Stream Stream;

/* DNNL_LZ_STRICT: pose as an Intel Arc card, and refuse what its driver would get wrong. */
extern bool strict_mode;
/* Set in the child of a fork, which has none of the driver's or the runtimes' threads. */
extern bool is_forked;

struct _ze_device_handle_t {
    Driver *driver;
    const Backend *backend;
    uint32_t index;
    void *native;
    ze_device_properties_t properties;
    ze_device_compute_properties_t compute;
    ze_device_module_properties_t module;
    ze_float_atomic_ext_properties_t float_atomics;
    ze_device_memory_properties_t memory;
    size_t cache_size;
    bool shares_concurrently; /* the host may use shared memory while any kernel runs */
    atomic_bool is_open, is_lost;
    char loss_reason[ERROR_TEXT_SIZE];
};

struct _ze_driver_handle_t {
    const Backend *backend;
    uint32_t device_count;
    bool has_tensor_maps;
    Device devices[MAX_DEVICES];
};

/* Starts the device's runtime on first use, so that listing devices takes nothing from them. */
ze_result_t device_open(Device *device);
ze_result_t device_status(Device *device);
/* Marks the device lost, for the reason in error_text(). */
ze_result_t device_lose(Device *device);
ze_result_t device_queue_group(const Device *device, uint32_t ordinal,
                               ze_command_queue_group_properties_t *group);
/* Whether its kernels are said to reach ordinary host memory. */
bool device_takes_any_pointer(const Device *device);
/* Fills in what does not depend on the back end. */
void device_complete(Device *device);
/* The device's timer at a time of now_ns(), cut to `bits`. */
uint64_t device_ticks(uint64_t time_ns, uint32_t bits);

typedef struct {
    char *base; /* the address the caller has */
    size_t size;
    char *backing; /* where the bytes are; differs from `base` only in strict mode */
    void *block;   /* the back end's allocation around them */
    size_t block_size;
    ze_memory_type_t type;
    Context *context;
    Device *device; /* whose runtime made it */
    uint64_t id;
} Allocation;

/* Refuses a range that starts in the allocation and does not end there. */
ze_result_t allocation_check_range(const Allocation *allocation, const void *start, size_t size);

struct _ze_context_handle_t {
    atomic_uint references;
    Driver *driver;
    uint32_t hidden_devices; /* a bit for each index that the context was not made for */
    pthread_mutex_t lock;    /* guards `allocations` */
    Buffer allocations;      /* of Allocation, sorted by base */
};

static inline bool context_has_device(const Context *context, const Device *device) {
    return device->driver == context->driver && !(context->hidden_devices >> device->index & 1);
}

/* Checks the handles that a new object of `context` on `device` starts from. */
ze_result_t context_open_device(Context *context, Device *device);
void context_release(Context *context);
bool context_find(Context *context, const void *pointer, Allocation *found);
void context_free_memory(Context *context);

/* One kernel of a module, shared by all its handles and recorded launches. */
typedef struct {
    Module *module;
    const Signature *signature;
    void *native;
    uint32_t max_group_size;
    uint32_t local_size, private_size; /* in bytes, without local arguments */
} Function;

struct _ze_module_handle_t {
    atomic_uint references;
    atomic_uint kernel_count;
    Context *context;
    Device *device;
    void *native;
    Buffer signatures; /* of Signature */
    uint32_t function_count;
    Function *functions;
    bool allows_large_buffers;
    uint32_t spirv_version; /* of its source; 0 for PTX */
    bool uses_fp64;
};

/* The kernel of that name, or NULL. */
Function *module_find_function(const Module *module, const char *name);
/* Refuses a module that needs what its device lacks. */
ze_result_t module_check_needs(const Module *module);
void module_release(Module *module);

struct _ze_kernel_handle_t {
    Function *function;
    uint32_t group_size[3];
    ze_kernel_indirect_access_flags_t indirect_access;
    uint32_t unset_count;
    bool is_set[MAX_ARGUMENTS];
    char block[]; /* the arguments, laid out by the signature */
};

struct _ze_event_pool_handle_t {
    atomic_uint references;
    atomic_uint event_count;
    Context *context;
    ze_event_pool_flags_t flags;
    uint32_t capacity;
    atomic_bool *is_taken; /* by index; strict mode only */
};

/* Strict mode: a point in one stream, and the commands that are complete when it is reached. */
typedef struct {
    uint64_t stream;
    uint64_t since, time; /* the stream's own commands from `since` to `time` are complete */
} Milestone;

typedef struct {
    Milestone milestone;
    bool is_signalled;
    bool is_awaited; /* a wait was submitted before any signal */
} EventHistory;

typedef enum {
    EVENT_CLEAR,
    EVENT_ISSUED, /* its signal is on a device's stream, and `latest` tells when it is reached */
    EVENT_SIGNALLED,
} EventState;

/* A point in a device's stream that can be waited for and timed. Events may share one. */
typedef struct {
    atomic_uint references;
    Device *device;
    void *native;
} Marker;

typedef struct {
    Marker *start, *end;
} Markers;

ze_result_t marker_create(Device *device, bool is_timed, Marker **out);
void marker_release(Marker *marker); /* takes NULL too */

/* A fence is an event without a pool. The lock of event.c guards all fields from `state` on. */
struct _ze_event_handle_t {
    atomic_uint references;
    Context *context;
    EventPool *pool;
    uint32_t index;
    ze_event_scope_flags_t signal_scope, wait_scope;
    bool is_timed;
    bool is_counter_based; /* a handle that only stands for its `target`; see counter.c */
    bool is_site, has_run; /* the lock of counter.c guards `has_run` and `target` */
    Event *target;
    EventHistory history, saved_history; /* guarded by the lock of strict.c */
    EventState state;
    Markers latest;  /* of the last signal; none once the times are in start_ns and end_ns */
    uint64_t issues; /* tells one signal from the next */
    uint64_t start_ns, end_ns;
    Markers own[]; /* by device index; for signals outside a batch */
};

ze_result_t event_create(Context *context, Event **out);
void event_release(Event *event);
/* Makes sure that the event has markers on `device`, if its back end uses them. */
ze_result_t event_prepare(Event *event, Device *device);
/* A reference to the marker that a start or a signal of the event may record on `device`. */
ze_result_t event_marker(Event *event, Device *device, bool is_start, Marker **out);
void event_reset(Event *event);
/* These take place when the device reaches `marker`, or at once if that is NULL. */
void event_start(Event *event, Marker *marker);
void event_signal(Event *event, Marker *marker);
/* Whether a stream may go on past a wait. If *marker is set, it must await and release that. */
bool event_can_pass(Event *event, Marker **marker);
ze_result_t event_wait(Event *event, uint64_t timeout);
ze_result_t event_check_timed(const Event *event);
/* In nanoseconds of the host's clock; NOT_READY unless the event is signalled. */
ze_result_t event_times(Event *event, uint64_t *start_ns, uint64_t *end_ns);

struct _ze_command_list_handle_t {
    Context *context;
    Device *device;
    uint32_t ordinal;
    ze_command_queue_group_properties_t group;
    Recording *recording; /* an immediate list holds only the commands of one append */
    Stream *stream;       /* set for an immediate list */
    bool is_closed;
};

#endif
