/* Tables from the program's handles to the tracer's objects. */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "tracer.h"

static void *tables[TABLE_COUNT];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) {
    pthread_mutex_lock(&mutex);
}

void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

void objects_after_fork(void) {
    pthread_mutex_init(&mutex, NULL);
    memset(tables, 0, sizeof tables);
}

static int compare_handles(const void *a, const void *b) {
    uintptr_t left, right;
    memcpy(&left, a, sizeof left);
    memcpy(&right, b, sizeof right);
    return (left > right) - (left < right);
}

void *find_object(Table table, const void *handle) {
    void **found = tfind(&handle, &tables[table], compare_handles);
    return found ? *found : NULL;
}

void *remove_object(Table table, const void *handle) {
    void *object = find_object(table, handle);
    if (object)
        tdelete(object, &tables[table], compare_handles);
    return object;
}

static void (*visitor)(void *object);

static void visit_node(const void *node, VISIT when, int depth) {
    (void)depth;
    if (when == postorder || when == leaf)
        visitor(*(void *const *)node);
}

void visit_objects(Table table, void (*visit)(void *object)) {
    visitor = visit;
    twalk(tables[table], visit_node);
}

void end_object(Table table, void *object, bool is_destroyed) {
    if (is_destroyed || !object) {
        free(object);
        return;
    }
    lock();
    tsearch(object, &tables[table], compare_handles);
    unlock();
}

void *add_object(Table table, const void *handle, size_t size) {
    /* One whose end was not seen may still be referred to, so it is not freed. */
    remove_object(table, handle);
    void *object = calloc(1, size);
    if (object) {
        memcpy(object, &handle, sizeof handle);
        tsearch(object, &tables[table], compare_handles);
    }
    return object;
}
