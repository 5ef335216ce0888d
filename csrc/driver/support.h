/* Small tools that every part of the driver uses. */
#ifndef DNNL_LZ_DRIVER_SUPPORT_H
#define DNNL_LZ_DRIVER_SUPPORT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "level_zero.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define NO_DEADLINE UINT64_MAX
#define ERROR_TEXT_SIZE 512

/* Returns from the calling function if `call` does not succeed. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ze_result_t try_result = (call);                                                           \
        if (try_result != ZE_RESULT_SUCCESS)                                                       \
            return try_result;                                                                     \
    } while (0)

/* Returns ZE_RESULT_ERROR_<error> with a printf-style reason unless `condition` holds. */
#define REQUIRE(condition, error, ...)                                                             \
    do {                                                                                           \
        if (__builtin_expect(!(condition), 0)) {                                                   \
            set_error_text(__VA_ARGS__);                                                           \
            return ZE_RESULT_ERROR_##error;                                                        \
        }                                                                                          \
    } while (0)

#define FAIL(error, ...) (set_error_text(__VA_ARGS__), ZE_RESULT_ERROR_##error)
#define OUT_OF_MEMORY() FAIL(OUT_OF_HOST_MEMORY, "the driver is out of host memory")
#define REQUIRE_HANDLE(handle) REQUIRE(handle, INVALID_NULL_HANDLE, "%s is null", #handle)
#define REQUIRE_POINTER(pointer) REQUIRE(pointer, INVALID_NULL_POINTER, "%s is null", #pointer)

/* Comes first in a function that makes something. Programs that ignore a failure go on to use the
 * result, and a null one is refused where a stray one would crash. */
#define CLEAR_RESULT(pointer)                                                                      \
    do {                                                                                           \
        REQUIRE_POINTER(pointer);                                                                  \
        *(pointer) = NULL;                                                                         \
    } while (0)

/* The reason for the calling thread's latest failure. */
void set_error_text(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));
const char *error_text(void);

/* A growing run of bytes. After a failed allocation `failed` stays set and appends do nothing. */
typedef struct {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} Buffer;

/* Adds `size` uninitialized bytes and returns them, or NULL. A NUL byte follows the contents. */
void *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_printf(Buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_free(Buffer *buffer);

/* Reference counts let recorded work outlive the handles it was made from. */
static inline void retain(atomic_uint *references) {
    atomic_fetch_add_explicit(references, 1, memory_order_relaxed);
}

static inline bool release_is_last(atomic_uint *references) {
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

static inline size_t align_up(size_t value, size_t alignment) {
    return (value + alignment - 1) / alignment * alignment;
}

static inline bool is_power_of_two(size_t value) {
    return value != 0 && (value & (value - 1)) == 0;
}

/* Level Zero's two-call idiom: sets *count, and returns how many items to write to `items`. */
uint32_t items_to_write(uint32_t *count, const void *items, uint32_t available);

/* The same idiom for a NUL-terminated string, which is cut to fit. */
ze_result_t write_string(const char *text, size_t *size, char *out);

/* The first record of a type in a `pNext` chain, or NULL. */
void *find_record(const void *chain, uint32_t stype);

/* A 64-bit checksum that changes whenever one word of the data does. */
uint64_t checksum(uint64_t seed, const void *data, size_t size);

/* Fills a 16-byte identifier from a description. */
void identify(uint8_t id[16], const char *description);

/* Binds a table of function pointers by name; returns the first missing name, or NULL. */
typedef struct {
    const char *name;
    void *slot;
} Symbol;
const char *bind_symbols(void *library, const Symbol *symbols, size_t count);

/* Nanoseconds of CLOCK_MONOTONIC_RAW, which is also the host clock of Intel's driver. */
uint64_t now_ns(void);
uint64_t deadline_after(uint64_t timeout_ns);

/* One pause in a polling loop that began at `start`; false once `deadline` has passed. */
bool pause_until(uint64_t start, uint64_t deadline);

#endif
