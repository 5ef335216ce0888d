/* Strict mode: the rules that Level Zero sets and Intel's driver does not check. */
#ifndef DNNL_LZ_DRIVER_STRICT_H
#define DNNL_LZ_DRIVER_STRICT_H

#include "command.h"

#define ARC_MAX_ALLOCATION ((UINT64_C(4) << 30) - 8192)
#define ARC_LARGEST_HOST_COPY (10 << 20) /* of the B series; the A series stops at 4 MiB */
#define LARGE_BUFFER_FLAG "-ze-opt-greater-than-4GB-buffer-required"
#define IN_ORDER_REFUSAL "older Intel drivers ignore the IN_ORDER flag; append barriers instead"

#define REQUIRE_IF_STRICT(condition, error, ...)                                                   \
    REQUIRE(!strict_mode || (condition), error, "strict mode: " __VA_ARGS__)

bool regions_overlap(const Region *a, const Region *b);

/* Refuses commands that race with work in flight; otherwise counts them as in flight. */
ze_result_t strict_submit(Stream *stream, const Buffer *commands);

/* Work stays in flight until the host has seen it complete, however fast the device is. */
Milestone strict_milestone(const Stream *stream);
void strict_milestone_seen(Stream *stream, Milestone milestone);
ze_result_t strict_event_seen(Event *event);
void strict_set_event(Event *event, bool is_signalled);

/* Refuses a plain copy in which Intel's driver would wait for an event that nothing has signalled.
 */
ze_result_t strict_check_copy_returns(List *list, const Copy *copy, uint32_t wait_count,
                                      Event **waits);

ze_result_t strict_check_free(const Allocation *allocation);
ze_result_t strict_check_list_is_idle(const List *list, const char *action);
ze_result_t strict_check_memory_is_live(const List *list);

#endif
