#include "ptx_values.h"

#include <stdlib.h>

#define MAX_REGISTER 1000000
#define MAX_SOURCES 3

/* Instructions that write no register past their first operand. Others may write any they name. */
static const char *const WRITE_FIRST[] = {"abs",
                                          "add",
                                          "addc",
                                          "and",
                                          "atom",
                                          "bar",
                                          "barrier",
                                          "bfe",
                                          "bfi",
                                          "bfind",
                                          "bmsk",
                                          "brev",
                                          "clz",
                                          "cnot",
                                          "copysign",
                                          "cp",
                                          "createpolicy",
                                          "cvt",
                                          "cvta",
                                          "div",
                                          "dp2a",
                                          "dp4a",
                                          "elect",
                                          "ex2",
                                          "fma",
                                          "ld",
                                          "ldmatrix",
                                          "lg2",
                                          "lop3",
                                          "mad",
                                          "mad24",
                                          "madc",
                                          "mapa",
                                          "match",
                                          "max",
                                          "mbarrier.arrive",
                                          "mbarrier.expect_tx",
                                          "mbarrier.init",
                                          "min",
                                          "mma",
                                          "mov",
                                          "mul",
                                          "mul24",
                                          "neg",
                                          "not",
                                          "or",
                                          "popc",
                                          "prmt",
                                          "rcp",
                                          "red",
                                          "redux",
                                          "rem",
                                          "rsqrt",
                                          "selp",
                                          "set",
                                          "setp",
                                          "shf",
                                          "shfl",
                                          "shl",
                                          "shr",
                                          "slct",
                                          "sqrt",
                                          "st",
                                          "stmatrix",
                                          "sub",
                                          "subc",
                                          "szext",
                                          "tanh",
                                          "tcgen05.alloc",
                                          "tcgen05.commit",
                                          "tcgen05.mma",
                                          "tcgen05.st",
                                          "vote",
                                          "wgmma",
                                          "wmma",
                                          "xor"};

static bool is_followed_kind(const char *name) {
    return name[0] == '%' && (name[1] == 'r' || name[1] == 'p');
}

/* A number for `%r<n>` or `%p<n>`, or SIZE_MAX for any other operand. */
static size_t register_number(const char *name) {
    if (!is_followed_kind(name) || name[2] < '0' || name[2] > '9')
        return SIZE_MAX;
    char *end;
    size_t number = strtoul(name + 2, &end, 10);
    return !name_length(end) && number < MAX_REGISTER ? 2 * number + (name[1] == 'p') : SIZE_MAX;
}

bool declares_followed_name(const Statement *directive) {
    for (const char *at = directive->start; at < directive->end; at++) {
        if (register_number(at) != SIZE_MAX || (is_followed_kind(at) && !name_length(at + 2)))
            return true;
    }
    return false;
}

static bool ends_operand(const char *at) {
    at = skip_spaces(at);
    return *at == ',' || *at == ';';
}

/* `%r01` may or may not be `%r1`. */
static bool has_leading_zero(const char *name) {
    return name[2] == '0' && name_length(name) > 3;
}

/* False for `%r1|%p1`, and for a part such as `%r1.h0`. */
static bool is_whole_register(const char *operand) {
    return register_number(operand) != SIZE_MAX && !has_leading_zero(operand) &&
           ends_operand(operand + name_length(operand));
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
        *value_in(values, slot) = value;
    return !values->failed;
}

void registers_free(Registers *registers) {
    buffer_free(&registers->slots);
}

static int64_t register_value(const Registers *registers, const Values *values, const char *name,
                              bool negated) {
    const int64_t *known = value_in(values, slot_of(registers, register_number(name)));
    return !known || has_leading_zero(name) || *known == UNKNOWN ? UNKNOWN
           : negated                                             ? !*known
                                                                 : *known;
}

int64_t operand_value(const Registers *registers, const Values *values, const char *operand) {
    bool negated = *operand == '!';
    if (is_whole_register(operand + negated))
        return register_value(registers, values, operand + negated, negated);
    char *end;
    uint32_t literal = (uint32_t)strtoll(operand, &end, 0);
    return end != operand && ends_operand(end) ? (int64_t)literal : UNKNOWN;
}

int64_t guard_value(const Registers *registers, const Values *values,
                    const Statement *instruction) {
    if (*instruction->start != '@')
        return 1;
    const char *guard = instruction->start + 1;
    return register_value(registers, values, guard + (*guard == '!'), *guard == '!');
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
    bool is_predicate = is_named(type, "pred");
    if (!is_predicate && !(*type && strchr("bsu", *type) && is_named(type + 1, "32")))
        return UNKNOWN;
    int64_t a = sources[0], b = sources[1];
    if (IS("mov"))
        return is_predicate && a != UNKNOWN ? a != 0 : a;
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

/* Forgets every register that is named from `text` up to `end`, except in an address. */
static void forget(Registers *registers, Values *values, const char *text, const char *end) {
    for (bool in_address = false; text < end; text++) {
        in_address = *text == '[' || (in_address && *text != ']');
        if (!in_address)
            assign(registers, values, text, UNKNOWN);
    }
}

static bool writes_first_alone(const char *opcode) {
    for (size_t n = 0; n < COUNT_OF(WRITE_FIRST); n++) {
        if (*opcode == *WRITE_FIRST[n] && is_named(opcode, WRITE_FIRST[n]))
            return true;
    }
    return false;
}

bool values_execute(Registers *registers, Values *values, const Statement *instruction,
                    bool is_certain) {
    const char *opcode = instruction->opcode, *target = first_operand(instruction);
    const char *at =
        writes_first_alone(opcode) ? next_operand(instruction, target) : instruction->end;
    if (!is_certain || at == instruction->end || !is_whole_register(target)) {
        forget(registers, values, target, at);
        return true;
    }
    int64_t sources[MAX_SOURCES];
    for (int n = 0; n < MAX_SOURCES; n++, at = next_operand(instruction, at))
        sources[n] = operand_value(registers, values, at);
    size_t length = (size_t)(target - opcode);
    while (length > 0 && opcode[--length] != '.')
        continue;
    return assign(registers, values, target, evaluate(opcode, length, sources));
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
