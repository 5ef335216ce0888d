#include "support.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A sleep overshoots by about 60 us, which stops mattering after this long. */
#define POLL_WITHOUT_SLEEP_NS 5000000
#define POLL_SLEEP_NS 20000

static _Thread_local char last_error[ERROR_TEXT_SIZE];

void set_error_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
}

const char *error_text(void) {
    return last_error;
}

void *buffer_extend(Buffer *buffer, size_t size) {
    if (buffer->failed)
        return NULL;
    size_t needed = buffer->size + size + 1;
    if (needed > buffer->capacity) {
        size_t capacity = MAX(needed, 2 * buffer->capacity);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    char *added = buffer->data + buffer->size;
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return added;
}

void buffer_append(Buffer *buffer, const void *data, size_t size) {
    void *added = buffer_extend(buffer, size);
    if (added && size)
        memcpy(added, data, size);
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *added = length < 0 ? NULL : buffer_extend(buffer, (size_t)length);
    if (!added)
        return;
    va_start(arguments, format);
    vsnprintf(added, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

uint32_t items_to_write(uint32_t *count, const void *items, uint32_t available) {
    bool is_query = *count == 0 || !items;
    *count = is_query ? available : MIN(*count, available);
    return is_query ? 0 : *count;
}

ze_result_t write_string(const char *text, size_t *size, char *out) {
    REQUIRE_POINTER(size);
    if (out && *size)
        snprintf(out, *size, "%s", text);
    if (!out || *size == 0 || *size > strlen(text))
        *size = strlen(text) + 1;
    return ZE_RESULT_SUCCESS;
}

void *find_record(const void *chain, uint32_t stype) {
    const ze_base_desc_t *record = chain;
    while (record && record->stype != stype)
        record = record->pNext;
    return (void *)record;
}

uint64_t checksum(uint64_t seed, const void *data, size_t size) {
    uint64_t sum = seed + size;
    for (size_t offset = 0; offset < size; offset += sizeof sum) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + offset, MIN(sizeof word, size - offset));
        sum = (sum ^ word) * 0x9e3779b97f4a7c15u;
        sum ^= sum >> 29;
    }
    return sum;
}

void identify(uint8_t id[16], const char *description) {
    size_t length = strlen(description);
    uint64_t halves[] = {checksum(1, description, length), checksum(2, description, length)};
    memcpy(id, halves, sizeof halves);
}

const char *bind_symbols(void *library, const Symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return symbols[i].name;
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    return NULL;
}

uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

uint64_t deadline_after(uint64_t timeout_ns) {
    uint64_t now = now_ns();
    return timeout_ns > NO_DEADLINE - now ? NO_DEADLINE : now + timeout_ns;
}

bool pause_until(uint64_t start, uint64_t deadline) {
    uint64_t now = now_ns();
    if (now >= deadline)
        return false;
    if (now - start < POLL_WITHOUT_SLEEP_NS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = POLL_SLEEP_NS}, NULL);
    return true;
}
