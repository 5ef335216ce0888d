/* The CUDA back end: streams, events and graphs. */
#include <string.h>

#include "cuda_backend.h"

/* CUDA gives elapsed times as floats, which resolve 0.1 us for about this long. */
#define ANCHOR_LIFETIME_NS 1000000000u
#define ANCHOR_ATTEMPTS 4
/* The packed block matches CUDA's own layout up to this alignment. */
#define MAX_PACKED_ALIGNMENT 16

ze_result_t cuda_stream_create(Stream *stream) {
    IN_CONTEXT_OF(stream->device);
    return CUDA(stream->device, cuStreamCreate, &stream->native, CU_STREAM_NON_BLOCKING);
}

void cuda_stream_destroy(Stream *stream) {
    IN_CONTEXT_OF(stream->device);
    cu.cuStreamDestroy_v2(stream->native);
}

ze_result_t cuda_stream_finish(Stream *stream) {
    IN_CONTEXT_OF(stream->device);
    return CUDA(stream->device, cuStreamSynchronize, stream->native);
}

static bool prints(const Device *device) {
    return ((const CudaDevice *)device->native)->prints;
}

static ze_result_t query_stream(Stream *stream) {
    IN_CONTEXT_OF(stream->device);
    TRY(CUDA(stream->device, cuStreamQuery, stream->native));
    return prints(stream->device) ? cuda_stream_finish(stream) : ZE_RESULT_SUCCESS;
}

/* A launch as CUDA wants it, with the storage that `node` points to. */
typedef struct {
    CUDA_KERNEL_NODE_PARAMS_v1 node;
    size_t block_size;
    void *pointers[MAX_ARGUMENTS];
    char block[MAX_ARGUMENT_BYTES];
} CudaLaunch;

/* Replaces the size of each local argument with its offset in dynamic shared memory. */
static void place_local_arguments(const Signature *signature, char *block) {
    uint64_t offset = 0, size;
    for (uint32_t i = 0; i < signature->argument_count; i++) {
        if (signature->arguments[i].kind != ARGUMENT_LOCAL)
            continue;
        memcpy(&size, block + signature->arguments[i].offset, sizeof size);
        memcpy(block + signature->arguments[i].offset, &offset, sizeof offset);
        offset = align_up(offset + size, LOCAL_ALIGNMENT);
    }
}

static void describe_launch(const Launch *launch, const char *block, CudaLaunch *out) {
    const Signature *signature = launch->function->signature;
    const uint32_t *groups = launch->groups, *size = launch->group_size;
    out->node = (CUDA_KERNEL_NODE_PARAMS_v1){
        launch->function->native, groups[0], groups[1], groups[2], size[0], size[1], size[2],
        launch->local_size,       NULL,      NULL};
    if (signature->local_count) {
        block = memcpy(out->block, block, signature->block_size);
        place_local_arguments(signature, out->block);
    }
    if (signature->block_alignment > MAX_PACKED_ALIGNMENT) {
        for (uint32_t i = 0; i < signature->argument_count; i++)
            out->pointers[i] = (char *)block + signature->arguments[i].offset;
        out->node.kernelParams = out->pointers;
    } else if (signature->argument_count) {
        out->block_size = signature->block_size;
        void *extra[] = {(void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, (void *)block,
                         (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &out->block_size, NULL};
        out->node.extra = memcpy(out->pointers, extra, sizeof extra);
    }
}

/* Beside closing the gap between kernels, this takes less host time than a plain launch. */
static int launch_chained(Stream *stream, const CUDA_KERNEL_NODE_PARAMS_v1 *node) {
    static const CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                            {1}};
    CUlaunchConfig config = {
        node->gridDimX,  node->gridDimY,       node->gridDimZ, node->blockDimX, node->blockDimY,
        node->blockDimZ, node->sharedMemBytes, stream->native, &early,          1};
    return cu.cuLaunchKernelEx(&config, node->func, node->kernelParams, node->extra);
}

static int launch_node(Stream *stream, const CUDA_KERNEL_NODE_PARAMS_v1 *node) {
    if (((const CudaDevice *)stream->device->native)->is_chained)
        return launch_chained(stream, node);
    return cu.cuLaunchKernel(node->func, node->gridDimX, node->gridDimY, node->gridDimZ,
                             node->blockDimX, node->blockDimY, node->blockDimZ,
                             node->sharedMemBytes, stream->native, node->kernelParams, node->extra);
}

/* Newer drivers take a launch's context from its stream, which saves a push and a pop. Older ones
 * refuse and start nothing. A refusal could end a capture, so a borrowed stream is not tried. */
static bool may_launch_without_context(const Stream *stream) {
    const CudaDevice *native = stream->device->native;
    void *current;
    return !stream->is_borrowed && !native->launch_needs_context &&
           cu.cuCtxGetCurrent(&current) == CUDA_SUCCESS && !current;
}

ze_result_t cuda_launch(Stream *stream, const Launch *launch, const char *block) {
    CudaLaunch described;
    describe_launch(launch, block, &described);
    bool is_tried = may_launch_without_context(stream);
    if (is_tried && launch_node(stream, &described.node) == CUDA_SUCCESS)
        return ZE_RESULT_SUCCESS;
    IN_CONTEXT_OF(stream->device);
    TRY(cuda_check(stream->device, launch_node(stream, &described.node), "cuLaunchKernel"));
    if (is_tried)
        ((CudaDevice *)stream->device->native)->launch_needs_context = true;
    return ZE_RESULT_SUCCESS;
}

static Place locate(Device *device, const void *pointer) {
    IN_CONTEXT_OF(device);
    int attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    /* Unlike the call for one attribute, this one answers for ordinary memory too: with zero. */
    int status = cu.cuPointerGetAttributes(1, &attribute, (void *[]){&type}, pointer);
    if (status != CUDA_SUCCESS || type == 0)
        return PLACE_PAGEABLE;
    return type == CU_MEMORYTYPE_HOST ? PLACE_PINNED : PLACE_DEVICE;
}

static ze_result_t copy_memory(Stream *stream, const Copy *copy) {
    IN_CONTEXT_OF(stream->device);
    for (size_t slice = 0; slice < copy->dst.depth; slice++) {
        CUDA_MEMCPY2D plane = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .srcDevice = region_row(&copy->src, slice, 0),
                               .srcPitch = copy->src.pitch,
                               .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .dstDevice = region_row(&copy->dst, slice, 0),
                               .dstPitch = copy->dst.pitch,
                               .WidthInBytes = copy->dst.width,
                               .Height = copy->dst.height};
        if (plane.Height == 1)
            TRY(CUDA(stream->device, cuMemcpyAsync, plane.dstDevice, plane.srcDevice,
                     plane.WidthInBytes, stream->native));
        else
            TRY(CUDA(stream->device, cuMemcpy2DAsync_v2, &plane, stream->native));
    }
    return ZE_RESULT_SUCCESS;
}

static bool is_memset(const Fill *fill) {
    return fill->pattern_size <= sizeof(uint32_t) &&
           (uintptr_t)fill->start % fill->pattern_size == 0;
}

static uint32_t memset_value(const Fill *fill, const char *pattern) {
    uint32_t value = 0;
    memcpy(&value, pattern, fill->pattern_size);
    return value;
}

/* Writes the pattern once, then doubles what is there. */
static ze_result_t fill_by_doubling(Stream *stream, const Fill *fill, const char *pattern) {
    for (size_t i = 0; i < fill->pattern_size; i++)
        TRY(CUDA(stream->device, cuMemsetD8Async, fill->start + i, (unsigned char)pattern[i], 1,
                 stream->native));
    for (size_t done = fill->pattern_size; done < fill->size; done *= 2)
        TRY(CUDA(stream->device, cuMemcpyAsync, fill->start + done, fill->start,
                 MIN(done, fill->size - done), stream->native));
    return ZE_RESULT_SUCCESS;
}

static ze_result_t fill_memory(Stream *stream, const Fill *fill, const char *pattern) {
    Device *device = stream->device;
    IN_CONTEXT_OF(device);
    if (!is_memset(fill))
        return fill_by_doubling(stream, fill, pattern);
    uint32_t value = memset_value(fill, pattern);
    size_t count = fill->size / fill->pattern_size;
    if (fill->pattern_size == 1)
        return CUDA(device, cuMemsetD8Async, fill->start, (uint8_t)value, count, stream->native);
    if (fill->pattern_size == 2)
        return CUDA(device, cuMemsetD16Async, fill->start, (uint16_t)value, count, stream->native);
    return CUDA(device, cuMemsetD32Async, fill->start, value, count, stream->native);
}

static ze_result_t create_marker(Device *device, bool is_timed, void **marker) {
    IN_CONTEXT_OF(device);
    return CUDA(device, cuEventCreate, marker, is_timed ? 0 : CU_EVENT_DISABLE_TIMING);
}

static void destroy_marker(Device *device, void *marker) {
    IN_CONTEXT_OF(device);
    cu.cuEventDestroy_v2(marker);
}

static ze_result_t record_marker(Stream *stream, void *marker) {
    IN_CONTEXT_OF(stream->device);
    return CUDA(stream->device, cuEventRecord, marker, stream->native);
}

static ze_result_t await_marker(Stream *stream, void *marker) {
    IN_CONTEXT_OF(stream->device);
    return CUDA(stream->device, cuStreamWaitEvent, stream->native, marker, 0);
}

static ze_result_t query_marker(Device *device, void *marker) {
    IN_CONTEXT_OF(device);
    TRY(CUDA(device, cuEventQuery, marker));
    return prints(device) ? CUDA(device, cuEventSynchronize, marker) : ZE_RESULT_SUCCESS;
}

/* Ties an event to the host's clock, by the quickest of a few round trips. The host's time is
 * taken after the device's, so that no command seems to start before its submission. */
static ze_result_t renew_anchor(Device *device) {
    CudaDevice *native = device->native;
    if (!native->clock_stream)
        TRY(CUDA(device, cuStreamCreate, &native->clock_stream, CU_STREAM_NON_BLOCKING));
    uint64_t quickest = UINT64_MAX;
    for (int attempt = 0; attempt < ANCHOR_ATTEMPTS; attempt++) {
        if (!native->spare_anchor)
            TRY(create_marker(device, true, &native->spare_anchor));
        void *candidate = native->spare_anchor;
        uint64_t before = now_ns();
        TRY(CUDA(device, cuEventRecord, candidate, native->clock_stream));
        TRY(CUDA(device, cuEventSynchronize, candidate));
        uint64_t after = now_ns();
        if (after - before < quickest) {
            quickest = after - before;
            native->spare_anchor = native->anchor;
            native->anchor = candidate;
            native->anchor_ns = after;
        }
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t add_elapsed(Device *device, void *from, void *to, uint64_t *time_ns) {
    float milliseconds;
    TRY(CUDA(device, cuEventElapsedTime, &milliseconds, from, to));
    *time_ns += (uint64_t)(int64_t)(milliseconds * 1e6);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t time_of(Device *device, void *marker, uint64_t *time_ns) {
    CudaDevice *native = device->native;
    if (!native->anchor || now_ns() - native->anchor_ns > ANCHOR_LIFETIME_NS)
        TRY(renew_anchor(device));
    *time_ns = native->anchor_ns;
    return add_elapsed(device, native->anchor, marker, time_ns);
}

static ze_result_t read_markers(Device *device, void *start, void *end, uint64_t *start_ns,
                                uint64_t *end_ns) {
    IN_CONTEXT_OF(device);
    CudaDevice *native = device->native;
    pthread_mutex_lock(&native->clock_lock);
    ze_result_t result = time_of(device, start, start_ns);
    pthread_mutex_unlock(&native->clock_lock);
    TRY(result);
    *end_ns = *start_ns;
    return add_elapsed(device, start, end, end_ns);
}

static bool can_batch(const Command *command) {
    switch (command->kind) {
    case COMMAND_FILL:
        return !command->on_host && is_memset(&command->fill);
    case COMMAND_COPY:
    case COMMAND_TIMESTAMP:
    case COMMAND_WAIT:
    case COMMAND_RUN:
        return false;
    default:
        return true;
    }
}

/* A graph is built node by node, because stream capture would disturb the program's other
 * threads. Each node follows the one before. */
typedef struct {
    Device *device;
    void *graph, *last;
    bool last_is_kernel;
    Marker **next_marker, *last_marker;
} Chain;

static ze_result_t add_kernel_node(Chain *chain, const Command *command, void **node) {
    static const CUgraphEdgeData early = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                          .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    const CudaDevice *native = chain->device->native;
    bool starts_early = native->is_chained && chain->last_is_kernel;
    CudaLaunch described;
    describe_launch(&command->launch, command->payload, &described);
    TRY(CUDA(chain->device, cuGraphAddKernelNode, node, chain->graph, &chain->last,
             chain->last && !starts_early, &described.node));
    if (!starts_early)
        return ZE_RESULT_SUCCESS;
    return CUDA(chain->device, cuGraphAddDependencies_v2, chain->graph, &chain->last, node, &early,
                1);
}

static ze_result_t add_node(Chain *chain, const Command *command) {
    Device *device = chain->device;
    size_t predecessors = chain->last != NULL;
    void *node;
    if (command->kind == COMMAND_LAUNCH) {
        TRY(add_kernel_node(chain, command, &node));
    } else if (command->kind == COMMAND_FILL) {
        const Fill *fill = &command->fill;
        CUDA_MEMSET_NODE_PARAMS parameters = {.dst = fill->start,
                                              .value = memset_value(fill, command->payload),
                                              .elementSize = (unsigned)fill->pattern_size,
                                              .width = fill->size / fill->pattern_size,
                                              .height = 1};
        TRY(CUDA(device, cuGraphAddMemsetNode, &node, chain->graph, &chain->last, predecessors,
                 &parameters, ((CudaDevice *)device->native)->context));
    } else if (command_has_marker(command)) {
        Marker *marker = *chain->next_marker++;
        if (marker == chain->last_marker)
            return ZE_RESULT_SUCCESS;
        chain->last_marker = marker;
        TRY(CUDA(device, cuGraphAddEventRecordNode, &node, chain->graph, &chain->last, predecessors,
                 marker->native));
    } else {
        return ZE_RESULT_SUCCESS;
    }
    chain->last = node;
    chain->last_is_kernel = command->kind == COMMAND_LAUNCH;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t instantiate(Chain *chain, const Recording *recording, Batch *batch) {
    for (size_t offset = batch->begin; offset < batch->end;) {
        const Command *command = command_at(&recording->commands, offset);
        TRY(add_node(chain, command));
        offset += command->size;
    }
    return CUDA(chain->device, cuGraphInstantiateWithFlags, &batch->native, chain->graph, 0);
}

static ze_result_t create_batch(const Recording *recording, Batch *batch) {
    IN_CONTEXT_OF(recording->device);
    Chain chain = {.device = recording->device, .next_marker = (Marker **)batch->markers.data};
    TRY(CUDA(chain.device, cuGraphCreate, &chain.graph, 0));
    ze_result_t result = instantiate(&chain, recording, batch);
    cu.cuGraphDestroy(chain.graph);
    return result;
}

static void destroy_batch(Device *device, void *batch) {
    IN_CONTEXT_OF(device);
    cu.cuGraphExecDestroy(batch);
}

static ze_result_t launch_batch(Stream *stream, void *batch) {
    IN_CONTEXT_OF(stream->device);
    return CUDA(stream->device, cuGraphLaunch, batch, stream->native);
}

const Offload cuda_offload = {
    .locate = locate,
    .copy = copy_memory,
    .fill = fill_memory,
    .stream_query = query_stream,
    .marker_create = create_marker,
    .marker_destroy = destroy_marker,
    .marker_record = record_marker,
    .marker_await = await_marker,
    .marker_query = query_marker,
    .marker_times = read_markers,
    .can_batch = can_batch,
    .batch_create = create_batch,
    .batch_destroy = destroy_batch,
    .batch_launch = launch_batch,
};
