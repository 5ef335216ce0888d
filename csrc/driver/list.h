/* The frame that every append to a command list shares. */
#ifndef DNNL_LZ_DRIVER_LIST_H
#define DNNL_LZ_DRIVER_LIST_H

#include "command.h"

typedef struct {
    Event *signal;
    uint32_t wait_count;
    Event **waits;
    bool is_alone; /* the signal stands for all earlier commands */
} Dependencies;

/* Adds the commands of one operation to the list's recording. */
typedef ze_result_t (*Recorder)(List *list, const void *operation);

/* Records the waits, the operation and the signal, or nothing. An immediate list submits them. */
ze_result_t list_append(List *list, Dependencies dependencies, Recorder record,
                        const void *operation);

/* Strict mode: notes that the next command touches `region`, which lies in `allocation`. */
ze_result_t list_note_access(List *list, Region region, const Allocation *allocation,
                             bool is_write);

/* Checks `size` bytes that the next command reads or writes by the driver's own code. */
ze_result_t list_add_operand(List *list, const void *address, size_t size, bool is_write,
                             Operand *out);

ze_result_t list_check_event(const List *list, const Event *event);

/* Adds a run of a closed list to the commands for `stream`, of that context and queue group. */
ze_result_t list_add_run(const List *list, const Context *context, const Stream *stream,
                         uint32_t ordinal, Buffer *commands);

#endif
