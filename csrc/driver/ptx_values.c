#include "ptx_values.h"

#include <ctype.h>
#include <stdlib.h>

#define MAX_REGISTER 1000000
#define MAX_SOURCES 3

size_t register_number(const char *name) {
    if (name[0] != '%' || (name[1] != 'r' && name[1] != 'p') || name[2] < '0' || name[2] > '9')
        return SIZE_MAX;
    char *end;
    size_t number = strtoul(name + 2, &end, 10);
    bool is_whole = !isalpha((unsigned char)*end) && *end != '_' && *end != '$';
    return is_whole && number < MAX_REGISTER ? 2 * number + (name[1] == 'p') : SIZE_MAX;
}

static size_t slot_of(const Registers *registers, size_t number) {
    if (number >= registers->slots.size / sizeof(uint32_t))
        return SIZE_MAX;
    return (size_t)((const uint32_t *)(const void *)registers->slots.data)[number] - 1;
}

static int64_t *value_in(const Values *values, size_t slot) {
    return slot < values->size / sizeof(int64_t) ? (int64_t *)(void *)values->data + slot : NULL;
}

static bool assign(Registers *registers, Values *values, const char *name, int64_t value) {
    size_t number = register_number(name), slot = slot_of(registers, number);
    if (number == SIZE_MAX || (value == UNKNOWN && !value_in(values, slot)))
        return true;
    if (slot == SIZE_MAX) {
        while (registers->slots.size <= number * sizeof(uint32_t) && !registers->slots.failed)
            buffer_append(&registers->slots, &(uint32_t){0}, sizeof(uint32_t));
        if (registers->slots.failed)
            return false;
        slot = registers->count;
        ((uint32_t *)(void *)registers->slots.data)[number] = ++registers->count;
    }
    while (!value_in(values, slot) && !values->failed)
        buffer_append(values, &(int64_t){UNKNOWN}, sizeof(int64_t));
    if (!values->failed)
        *value_in(values, slot) = name[1] == 'p' && value != UNKNOWN ? value != 0 : value;
    return !values->failed;
}

void registers_free(Registers *registers) {
    buffer_free(&registers->slots);
}

int64_t operand_value(const Registers *registers, const Values *values, const char *operand) {
    bool negated = *operand == '!';
    const int64_t *known = value_in(values, slot_of(registers, register_number(operand + negated)));
    if (known)
        return negated && *known != UNKNOWN ? !*known : *known;
    char *end;
    uint32_t literal = (uint32_t)strtoll(operand, &end, 0);
    return end != operand && (*end == ',' || *end == ';') ? (int64_t)literal : UNKNOWN;
}

static int64_t compare(const char *relation, int64_t a, int64_t b) {
    static const char *const names[] = {"eq.", "ne.", "lt.", "le.", "gt.", "ge."};
    const bool holds[] = {a == b, a != b, a<b, a <= b, a> b, a >= b};
    for (size_t n = 0; n < sizeof holds; n++) {
        if (has_prefix(relation, names[n]))
            return holds[n];
    }
    return UNKNOWN;
}

#define IS(name) (length == strlen(name) && has_prefix(opcode, name))

/* An instruction whose two or three sources are all known. `opcode` is without its type. */
static int64_t compute(const char *opcode, size_t length, bool is_signed, const int64_t *sources) {
    uint32_t a = (uint32_t)sources[0], b = (uint32_t)sources[1];
    int64_t x = is_signed ? (int32_t)a : (int64_t)a, y = is_signed ? (int32_t)b : (int64_t)b;
    if (length == strlen("setp.eq") && has_prefix(opcode, "setp."))
        return compare(opcode + strlen("setp."), x, y);
    if (IS("add") || IS("sub"))
        return IS("add") ? a + b : a - b;
    if (IS("mul.lo"))
        return a * b;
    if (IS("mad.lo") && sources[2] != UNKNOWN)
        return a * b + (uint32_t)sources[2];
    if ((IS("div") || IS("rem")) && b != 0)
        return (uint32_t)(IS("div") ? x / y : x % y);
    if (IS("min") || IS("max"))
        return (x < y) == IS("min") ? a : b;
    if (IS("and") || IS("or") || IS("xor"))
        return IS("and") ? a & b : IS("or") ? a | b : a ^ b;
    if ((IS("shl") || IS("shr")) && b < 32)
        return IS("shl") ? a << b : (uint32_t)(x >> b);
    if (IS("bfe") && !is_signed && b < 32 && sources[2] != UNKNOWN && sources[2] < 32)
        return a >> b & ((1u << sources[2]) - 1);
    return UNKNOWN;
}

static int64_t evaluate(const char *opcode, size_t length, const int64_t *sources) {
    const char *type = opcode + length + 1;
    bool is_predicate = has_prefix(type, "pred");
    if (!is_predicate && !(*type && strchr("bsu", *type) && has_prefix(type + 1, "32")))
        return UNKNOWN;
    int64_t a = sources[0], b = sources[1];
    if (IS("mov"))
        return a;
    if (IS("selp"))
        return sources[2] != UNKNOWN ? (sources[2] ? a : b) : a == b ? a : UNKNOWN;
    if (IS("and") && (a == 0 || b == 0))
        return 0;
    if (IS("or") && is_predicate && (a > 0 || b > 0))
        return 1;
    if (a != UNKNOWN && (IS("not") || IS("neg")))
        return is_predicate ? (uint32_t)!a : IS("not") ? ~(uint32_t)a : -(uint32_t)a;
    if (is_predicate && a != UNKNOWN && b != UNKNOWN)
        return compute(opcode, length, false, (int64_t[]){a != 0, b != 0, UNKNOWN});
    return a == UNKNOWN || b == UNKNOWN ? UNKNOWN : compute(opcode, length, *type == 's', sources);
}

/* Forgets every register that is named from `text` up to `end`. */
static void forget(Registers *registers, Values *values, const char *text, const char *end) {
    for (; text < end; text++)
        assign(registers, values, text, UNKNOWN);
}

bool values_execute(Registers *registers, Values *values, const char *statement) {
    size_t opcode_length = strcspn(statement, " \t");
    const char *target = statement + opcode_length + strspn(statement + opcode_length, " \t");
    const char *end = strchr(statement, ';'), *at = target + strcspn(target, ",|");
    /* A store has an address where other instructions have their result. */
    bool is_one = end && !strchr(end + 1, ';') && *statement >= 'a' && *statement <= 'z';
    if (is_one && *target == '[')
        return true;
    if (!is_one || *target != '%' || *at != ',') {
        forget(registers, values, statement, statement + strlen(statement));
        return true;
    }
    int64_t sources[MAX_SOURCES] = {UNKNOWN, UNKNOWN, UNKNOWN};
    bool has_vector = strchr(at, '{');
    for (int n = 0; n < MAX_SOURCES && at && !has_vector; n++, at = strchr(at + 1, ','))
        sources[n] = operand_value(registers, values, at + 1 + strspn(at + 1, " \t"));
    size_t length = opcode_length;
    while (length > 0 && statement[--length] != '.')
        continue;
    return assign(registers, values, target, evaluate(statement, length, sources));
}

bool values_copy(Values *to, const Values *from) {
    to->size = 0;
    if (from->size)
        buffer_append(to, from->data, from->size);
    return !to->failed;
}

bool values_keep_common(Values *values, const Values *other) {
    bool forgot = false;
    int64_t *value;
    for (size_t slot = 0; (value = value_in(values, slot)); slot++) {
        const int64_t *theirs = value_in(other, slot);
        if (*value != UNKNOWN && (!theirs || *theirs != *value)) {
            *value = UNKNOWN;
            forgot = true;
        }
    }
    return forgot;
}
