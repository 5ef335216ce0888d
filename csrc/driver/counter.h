/* Counter-based events, which stand for the last signal that they were given to. */
#ifndef DNNL_LZ_DRIVER_COUNTER_H
#define DNNL_LZ_DRIVER_COUNTER_H

#include "command.h"

#define COUNTER_REFUSAL "a counter-based event cannot be reset, nor signalled by the host"

/* A reference to the ordinary event that `event` stands for now; for most, that is itself. */
Event *counter_retain_current(Event *event);
/* The same for a command of `list`, which may be executed later and often. */
Event *counter_retain_for(List *list, Event *event);

/* Makes the event that the list's next append signals in place of `handle`. */
ze_result_t counter_add_site(List *list, Event *handle, Event **site);
void counter_move(Event *handle, Event *site);

/* Gives each run of a recording with sites a copy of it that has the events of this run. Handles
 * move here, so call it only once the submission is known to be valid. */
ze_result_t counter_bind_runs(Buffer *commands);

#endif
