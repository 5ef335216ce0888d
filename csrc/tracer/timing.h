/* Timing of commands on the device, by timestamp events that the tracer adds to them.
 * These functions take the lock themselves. */
#ifndef DNNL_LZ_TRACER_TIMING_H
#define DNNL_LZ_TRACER_TIMING_H

#include "tracer.h"

typedef enum {
    LIST_RECORDED,
    LIST_IMMEDIATE,
    LIST_UNTOUCHED, /* recorded, but added events would upset its clones or its commands' ids */
} ListKind;

void queue_created(ze_command_queue_handle_t queue, ze_context_handle_t context,
                   ze_device_handle_t device);
void list_created(ze_command_list_handle_t list, ze_context_handle_t context,
                  ze_device_handle_t device, ListKind kind);
/* While a list captures a graph, its commands do not run. */
void set_capturing(ze_command_list_handle_t list, bool is_capturing);
ze_context_handle_t context_of(ze_command_list_handle_t list);

/* Around the call that appends a command. `signal` is the call's argument, which may be changed. */
void before_command(Call *call, ze_command_list_handle_t list, Work work, ze_event_handle_t *signal,
                    uint32_t wait_count, ze_event_handle_t *waits);
void after_command(Call *call, ze_command_list_handle_t list, bool succeeded);

/* Around the call that hands recorded lists to `target`, which is in QUEUES or LISTS. */
void before_execution(uint32_t count, const ze_command_list_handle_t *lists);
void after_execution(const Call *call, Table table, const void *target, uint32_t count,
                     const ze_command_list_handle_t *lists);

void before_list_reset(ze_command_list_handle_t list);
void after_list_reset(ze_command_list_handle_t list);
void before_list_destroy(Call *call, ze_command_list_handle_t list);
void after_list_destroy(Call *call, bool succeeded);
void before_queue_destroy(Call *call, ze_command_queue_handle_t queue);
void before_context_destroy(ze_context_handle_t context);

/* Records the commands that have ended. */
void collect_all(void);
/* Before a thread's calls stop being seen. The main one waits for the commands that remain. */
void thread_ends(bool is_main);

void timing_after_fork(void);

#endif
