#include "events.h"

#include <stdlib.h>

enum { POOL_SIZE = 256, MAX_POOLS = 1024 };

struct Supply {
    ze_context_handle_t context;
    size_t holders;
    bool is_closed;
    uint32_t created, spare_count, pool_count;
    ze_event_handle_t *spares; /* has room for all events of the pools */
    ze_event_pool_handle_t pools[MAX_POOLS];
};

Supply *hold_supply(ze_context_handle_t context) {
    Supply *supply = find_object(CONTEXTS, context);
    if (!supply)
        supply = add_object(CONTEXTS, context, sizeof *supply);
    if (supply)
        supply->holders++;
    return supply;
}

static void free_if_unused(Supply *supply) {
    if (supply->is_closed && !supply->holders) {
        free(supply->spares);
        free(supply);
    }
}

void release_supply(Supply *supply) {
    if (supply) {
        supply->holders--;
        free_if_unused(supply);
    }
}

/* Events that lists still name must stay, and their pools with them. */
static void empty_if_idle(void *object) {
    Supply *supply = object;
    if (supply->spare_count != supply->created)
        return;
    while (supply->spare_count)
        ze.zeEventDestroy(supply->spares[--supply->spare_count]);
    while (supply->pool_count)
        ze.zeEventPoolDestroy(supply->pools[--supply->pool_count]);
    supply->created = 0;
}

void empty_idle_supplies(void) {
    visit_objects(CONTEXTS, empty_if_idle);
}

void close_supply(ze_context_handle_t context) {
    Supply *supply = remove_object(CONTEXTS, context);
    if (!supply)
        return;
    empty_if_idle(supply);
    supply->is_closed = true;
    free_if_unused(supply);
}

static bool add_pool(Supply *supply) {
    ze_event_pool_desc_t desc = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
        .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
        .count = POOL_SIZE,
    };
    if (supply->pool_count == MAX_POOLS)
        return false;
    void *spares = reallocarray(supply->spares, supply->created + POOL_SIZE, sizeof(void *));
    if (!spares)
        return false;
    supply->spares = spares;
    if (ze.zeEventPoolCreate(supply->context, &desc, 0, NULL, &supply->pools[supply->pool_count]))
        return false;
    supply->pool_count++;
    return true;
}

ze_event_handle_t take_event(Supply *supply) {
    if (!supply || supply->is_closed)
        return NULL;
    if (supply->spare_count)
        return supply->spares[--supply->spare_count];
    if (supply->created == supply->pool_count * POOL_SIZE && !add_pool(supply))
        return NULL;
    ze_event_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
                            .index = supply->created % POOL_SIZE,
                            .signal = ZE_EVENT_SCOPE_FLAG_HOST};
    ze_event_handle_t event;
    if (ze.zeEventCreate(supply->pools[supply->pool_count - 1], &desc, &event))
        return NULL;
    supply->created++;
    return event;
}

void return_event(Supply *supply, ze_event_handle_t event) {
    if (event && !supply->is_closed && ze.zeEventHostReset(event) == ZE_RESULT_SUCCESS)
        supply->spares[supply->spare_count++] = event;
}
