/* Blanks the PTX that specialization constants make unreachable.
 *
 * A kernel with every variant in it takes NVIDIA's compiler seconds, and that compiler keeps loops
 * that run once. So constants are propagated here along the branches that can be taken. Control
 * flow that cannot be followed fails the build. */
#include <stdio.h>
#include <stdlib.h>

#include "ptx_values.h"
#include "signature.h"

/* What has been found out about one statement. */
typedef struct {
    bool reached, may_jump, may_fall_through;
    /* At a scope: it, or one around it, has a register of its own under a name that is followed. */
    bool shadows;
    /* At a scope: there is a label somewhere in it. */
    bool has_label;
    /* At a label: what is known on every path that leads here. */
    Values entry;
    bool pending;
} Facts;

typedef struct {
    Body body;
    Facts *facts;
    Registers registers;
    bool has_table;
} Function;

static void examine_scopes(Function *function) {
    const Statement *statements = function->body.statements;
    Facts *facts = function->facts;
    for (size_t n = function->body.count; n-- > 1;) {
        const Statement *statement = &statements[n];
        facts[statement->scope].has_label |= statement->kind == LABEL || facts[n].has_label;
        function->has_table |= is_named(statement->start, ".branchtargets");
        if (statement->kind == DIRECTIVE && statement->scope != 0)
            facts[statement->scope].shadows |= declares_followed_name(statement);
    }
    for (size_t n = 0; n < function->body.count; n++)
        facts[n].shadows |= facts[statements[n].scope].shadows;
}

static ze_result_t arrive(Function *function, size_t n, const Values *values) {
    Facts *label = &function->facts[n];
    if (label->reached)
        label->pending |= values_keep_common(&label->entry, values);
    else if (!values_copy(&label->entry, values))
        return OUT_OF_MEMORY();
    label->pending |= !label->reached;
    label->reached = true;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t jump(Function *function, const Statement *from, const char *name,
                        const Values *values) {
    size_t label;
    TRY(body_find_label(&function->body, from, name, &label));
    return arrive(function, label, values);
}

/* Follows `brx.idx INDEX, TABLE` to the labels of `TABLE: .branchtargets A, B<2>`. */
static ze_result_t jump_by_table(Function *function, const Statement *branch, int64_t index,
                                 const Values *values) {
    const Body *body = &function->body;
    size_t label;
    TRY(body_find_label(body, branch, next_operand(branch, first_operand(branch)), &label));
    const Statement *table = &body->statements[MIN(label + 1, body->count - 1)];
    if (!is_named(table->start, ".branchtargets"))
        return body_refuse(body, branch->start, "names no table of .branchtargets");
    int64_t position = 0;
    for (const char *at = first_operand(table); at < table->end; at = next_operand(table, at)) {
        const char *range = skip_spaces(at + name_length(at));
        size_t count = *range == '<' ? MIN(strtoul(range + 1, NULL, 10), body->count) : 1;
        for (size_t n = 0; n < count; n++, position++) {
            char numbered[MAX_KERNEL_NAME];
            snprintf(numbered, sizeof numbered, "%.*s%zu", (int)name_length(at), at, n);
            if (index == UNKNOWN || index == position)
                TRY(jump(function, table, *range == '<' ? numbered : at, values));
        }
    }
    return ZE_RESULT_SUCCESS;
}

static bool is_branch(const Statement *statement) {
    return statement->kind == INSTRUCTION &&
           (is_named(statement->opcode, "bra") || is_named(statement->opcode, "brx"));
}

/* Runs from statement `n` to the next label, or to a branch that is always taken. */
static ze_result_t follow(Function *function, size_t n, Values *values) {
    Registers *registers = &function->registers;
    for (; n < function->body.count; n++) {
        const Statement *statement = &function->body.statements[n];
        Facts *facts = &function->facts[n];
        if (statement->kind == LABEL)
            return arrive(function, n, values);
        facts->reached = true;
        if (statement->kind != INSTRUCTION)
            continue;
        bool shadows = function->facts[statement->scope].shadows;
        const Values *visible = shadows ? &(Values){0} : values;
        int64_t runs = guard_value(registers, visible, statement);
        /* Rare blocks follow the return. Falling into one would lose all that is known there. */
        if (runs == 1 && is_named(statement->opcode, "ret"))
            break;
        if (!is_branch(statement)) {
            if (runs != 0 && !values_execute(registers, values, statement, runs == 1 && !shadows))
                return OUT_OF_MEMORY();
            continue;
        }
        facts->may_jump |= runs != 0;
        facts->may_fall_through |= runs != 1;
        const char *first = first_operand(statement);
        if (runs != 0 && is_named(statement->opcode, "bra"))
            TRY(jump(function, statement, first, values));
        else if (runs != 0)
            TRY(jump_by_table(function, statement, operand_value(registers, visible, first),
                              values));
        if (runs == 1)
            break;
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t propagate(Function *function, Values *values) {
    TRY(follow(function, 0, values));
    for (bool again = true; again;) {
        again = false;
        for (size_t n = 0; n < function->body.count; n++) {
            Facts *label = &function->facts[n];
            if (!label->pending)
                continue;
            label->pending = false;
            again = true;
            if (!values_copy(values, &label->entry))
                return OUT_OF_MEMORY();
            TRY(follow(function, n + 1, values));
        }
    }
    return ZE_RESULT_SUCCESS;
}

/* Whether the rest of the text can do without a statement that is never reached. */
static bool can_go(const Function *function, const Statement *statement, const Facts *facts) {
    switch (statement->kind) {
    case LABEL: /* Tables may name any label, and debugging sections those that begin no block. */
        return !function->has_table && has_prefix(statement->start, "$L__BB");
    case SCOPE:
        return !facts->has_label;
    case DIRECTIVE: /* A pragma that stayed would apply to the next loop. */
        return is_named(statement->start, ".pragma");
    default:
        return true;
    }
}

static void blank(const Function *function, size_t n) {
    const Statement *statement = &function->body.statements[n];
    const Facts *facts = &function->facts[n];
    if (facts->reached ? is_branch(statement) && !facts->may_jump
                       : can_go(function, statement, facts))
        blank_out(statement->start, statement->end + 1);
    else if (facts->reached && is_branch(statement) && !facts->may_fall_through)
        blank_out(statement->start, statement->opcode);
}

static ze_result_t prune_function(Function *function) {
    function->facts = calloc(function->body.count, sizeof *function->facts);
    if (!function->facts)
        return OUT_OF_MEMORY();
    examine_scopes(function);
    Values values = {0};
    ze_result_t result = propagate(function, &values);
    for (size_t n = 0; n < function->body.count; n++) {
        if (result == ZE_RESULT_SUCCESS)
            blank(function, n);
        buffer_free(&function->facts[n].entry);
    }
    buffer_free(&values);
    registers_free(&function->registers);
    free(function->facts);
    return result;
}

ze_result_t ptx_prune(char *text) {
    blank_comments(text);
    ze_result_t result = ZE_RESULT_SUCCESS;
    for (char *at = text; result == ZE_RESULT_SUCCESS && (at = find_body(at));) {
        Function function = {0};
        result = body_read(&function.body, text, &at);
        if (result == ZE_RESULT_SUCCESS)
            result = prune_function(&function);
        body_free(&function.body);
    }
    return result;
}
