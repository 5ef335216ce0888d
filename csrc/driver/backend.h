/* What a compiler and runtime must offer to appear as a Level Zero driver. */
#ifndef DNNL_LZ_DRIVER_BACKEND_H
#define DNNL_LZ_DRIVER_BACKEND_H

#include "command.h"

typedef enum { PLACE_PAGEABLE, PLACE_PINNED, PLACE_DEVICE } Place;

/* For a device with memory and a queue of its own, which the calling thread feeds directly.
 * Without one, a stream's thread runs the kernels, and copies, fills and signals by itself. */
typedef struct {
    Place (*locate)(Device *device, const void *pointer);
    ze_result_t (*copy)(Stream *stream, const Copy *copy);
    ze_result_t (*fill)(Stream *stream, const Fill *fill, const char *pattern);
    ze_result_t (*stream_query)(Stream *stream);

    /* These deal in the `native` part of a Marker. */
    ze_result_t (*marker_create)(Device *device, bool is_timed, void **marker);
    void (*marker_destroy)(Device *device, void *marker);
    ze_result_t (*marker_record)(Stream *stream, void *marker);
    ze_result_t (*marker_await)(Stream *stream, void *marker);
    ze_result_t (*marker_query)(Device *device, void *marker);
    ze_result_t (*marker_times)(Device *device, void *start, void *end, uint64_t *start_ns,
                                uint64_t *end_ns);

    bool (*can_batch)(const Command *command);
    ze_result_t (*batch_create)(const Recording *recording, Batch *batch);
    void (*batch_destroy)(Device *device, void *batch);
    ze_result_t (*batch_launch)(Stream *stream, void *batch);
} Offload;

struct Backend {
    const char *name;
    /* Adds devices with driver_add_device, and says in `report` what it found or why not. */
    void (*discover)(Driver *driver, Buffer *report);
    ze_result_t (*open)(Device *device);

    /* Blocks are aligned to MIN_ALIGNMENT. */
    ze_result_t (*allocate)(Device *device, ze_memory_type_t type, size_t size, void **block);
    void (*deallocate)(Device *device, ze_memory_type_t type, size_t size, void *block);

    /* Sets the module's `native` and `signatures` from SPIR-V or PTX. */
    ze_result_t (*compile)(Module *module, const ze_module_desc_t *desc, Buffer *log);
    /* Sets the module's `native` from bytes that `save` has appended. */
    ze_result_t (*load)(Module *module, const void *binary, size_t size, Buffer *log);
    ze_result_t (*save)(Module *module, Buffer *binary);
    void (*unload)(Module *module);
    ze_result_t (*function_create)(Function *function);
    void (*function_destroy)(Function *function); /* optional */
    /* Encodes the tensor maps among a launch's arguments, in place. Only PTX has them. */
    ze_result_t (*encode_maps)(const Function *function, char *arguments);
    /* Optional: the addresses of what a module exports beside its kernels. */
    ze_result_t (*find_variable)(Module *module, const char *name, size_t *size, void **address);
    ze_result_t (*find_callable)(Module *module, const char *name, void **address);

    ze_result_t (*stream_create)(Stream *stream);
    void (*stream_destroy)(Stream *stream);
    ze_result_t (*stream_finish)(Stream *stream);
    ze_result_t (*launch)(Stream *stream, const Launch *launch, const char *arguments);

    const Offload *offload;
};

extern const Backend cuda_backend, opencl_backend;

/* The next free device of a driver, or NULL. */
Device *driver_add_device(Driver *driver);

#endif
