/* Which PTX registers hold known constants, and what instructions make of them.
 * Only `%r<n>` and `%p<n>` are followed, which are LLVM's 32-bit integers and predicates. */
#ifndef DNNL_LZ_DRIVER_PTX_VALUES_H
#define DNNL_LZ_DRIVER_PTX_VALUES_H

#include "ptx_statements.h"

#define UNKNOWN ((int64_t)-1)

/* An int64_t for each slot: a 32-bit value or UNKNOWN. Slots past the end are unknown. */
typedef Buffer Values;

/* Gives a slot to each register that has ever been known, which keeps Values short. */
typedef struct {
    Buffer slots; /* uint32_t by register: its slot plus one, or 0 */
    uint32_t count;
} Registers;

bool declares_followed_name(const Statement *directive);

void registers_free(Registers *registers);

/* The value of the register or integer at `operand`; a predicate may be negated with `!`. */
int64_t operand_value(const Registers *registers, const Values *values, const char *operand);

/* Whether an instruction runs: 0, 1 or UNKNOWN. */
int64_t guard_value(const Registers *registers, const Values *values, const Statement *instruction);

/* These two return false when memory runs out. Unless `is_certain`, all results are unknown. */
bool values_execute(Registers *registers, Values *values, const Statement *instruction,
                    bool is_certain);
bool values_copy(Values *to, const Values *from);

/* Forgets what `other` does not confirm, and returns whether there was any. */
bool values_keep_common(Values *values, const Values *other);

#endif
