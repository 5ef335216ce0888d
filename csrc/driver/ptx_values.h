/* Which PTX registers hold known constants, and what instructions make of them. */
#ifndef DNNL_LZ_DRIVER_PTX_VALUES_H
#define DNNL_LZ_DRIVER_PTX_VALUES_H

#include <string.h>

#include "support.h"

#define UNKNOWN ((int64_t)-1)

/* An int64_t for each slot: a 32-bit value or UNKNOWN. Slots past the end are unknown. */
typedef Buffer Values;

/* Gives a slot to each register that has ever been known, which keeps Values short. */
typedef struct {
    Buffer slots; /* uint32_t by register: its slot plus one, or 0 */
    uint32_t count;
} Registers;

static inline bool has_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* A number for `%r<n>` or `%p<n>`, or SIZE_MAX for any other operand. */
size_t register_number(const char *name);

void registers_free(Registers *registers);

/* The value of the register or integer at `operand`; a predicate may be negated with `!`. */
int64_t operand_value(const Registers *registers, const Values *values, const char *operand);

/* These two return false when memory runs out. */
bool values_execute(Registers *registers, Values *values, const char *statement);
bool values_copy(Values *to, const Values *from);

/* Forgets what `other` does not confirm, and returns whether there was any. */
bool values_keep_common(Values *values, const Values *other);

#endif
