/* The tracer's own timestamp events, kept for each of the program's contexts. All need the lock. */
#ifndef DNNL_LZ_TRACER_EVENTS_H
#define DNNL_LZ_TRACER_EVENTS_H

#include "tracer.h"

typedef struct Supply Supply;

/* The supply of a context, which lasts until it is released. */
Supply *hold_supply(ze_context_handle_t context);
void release_supply(Supply *supply);
/* For when the context is about to be destroyed. */
void close_supply(ze_context_handle_t context);
/* For when any context may be about to be destroyed unseen. */
void empty_idle_supplies(void);

/* An event that is not signalled, or null. */
ze_event_handle_t take_event(Supply *supply);
/* Takes back an event, if it is not null, that no command will signal any more. */
void return_event(Supply *supply, ze_event_handle_t event);

#endif
