/* Blanks the PTX that specialization constants make unreachable.
 *
 * A kernel with every variant in it takes NVIDIA's compiler seconds, and that compiler keeps loops
 * that run once. So constants are propagated here along the branches that can be taken. Only
 * 32-bit integers and predicates are followed, in the layout that LLVM writes: one statement a
 * line. A function with any other kind of branch or label is left as it is. */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "ptx_values.h"
#include "signature.h"

#define LABEL_PREFIX "$L__BB"

typedef struct {
    char *text;
    bool reached, may_jump, may_fall_through;
    /* At a label: what is known on every path that leads here. */
    Values entry;
    bool pending;
} Line;

typedef struct {
    Line *lines;
    size_t count;
    size_t *labels; /* by block number: the label's line, or 0 */
    Registers registers;
    bool failed;
} Function;

static char *skip_spaces(char *at) {
    return at + strspn(at, " \t");
}

/* The block number in `$L__BB<function>_<block>`, or SIZE_MAX. */
static size_t block_number(const Function *function, const char *name) {
    if (!has_prefix(name, LABEL_PREFIX))
        return SIZE_MAX;
    name += strlen(LABEL_PREFIX);
    name += strspn(name, "0123456789");
    size_t number = *name == '_' ? strtoul(name + 1, NULL, 10) : SIZE_MAX;
    return number < function->count ? number : SIZE_MAX;
}

/* The statement without its guard, such as `@!%p3`. */
static char *unguarded(char *statement) {
    return *statement == '@' ? skip_spaces(statement + strcspn(statement, " \t")) : statement;
}

static bool is_branch(const char *instruction) {
    return has_prefix(instruction, "bra ") || has_prefix(instruction, "bra.uni ");
}

/* Inline assembly may declare a register of its own under a name that LLVM uses too. */
static bool shadows_register(const char *statement) {
    bool is_declaration = false;
    for (const char *at = statement; *at; at++) {
        is_declaration = has_prefix(at, ".reg") || (is_declaration && *at != ';');
        if (is_declaration && register_number(at) != SIZE_MAX)
            return true;
    }
    return false;
}

static bool is_understood(char *statement) {
    if (has_prefix(statement, "//") || is_branch(unguarded(statement)))
        return true;
    return !strchr(statement, ':') && !strstr(statement, "bra") && !strstr(statement, "brx") &&
           !strstr(statement, "/*") && !shadows_register(statement);
}

static bool find_labels(Function *function) {
    for (size_t n = 0; n < function->count; n++) {
        char *statement = skip_spaces(function->lines[n].text);
        size_t number = block_number(function, statement);
        if (number != SIZE_MAX)
            function->labels[number] = n;
        else if (!is_understood(statement))
            return false;
    }
    return true;
}

static void arrive(Function *function, size_t n, const Values *values) {
    Line *label = &function->lines[n];
    if (label->reached)
        label->pending |= values_keep_common(&label->entry, values);
    else
        function->failed |= !values_copy(&label->entry, values);
    label->pending |= !label->reached;
    label->reached = true;
}

/* Returns whether the next line can follow the branch on `line`. */
static bool follow_branch(Function *function, Line *line, const Values *values) {
    char *statement = skip_spaces(line->text), *instruction = unguarded(statement);
    int64_t taken = 1;
    if (*statement == '@')
        taken = operand_value(&function->registers, values, statement + 1);
    if (taken != 0) {
        size_t number = block_number(function, skip_spaces(strchr(instruction, ' ')));
        function->failed |= number == SIZE_MAX || !function->labels[number];
        if (!function->failed)
            arrive(function, function->labels[number], values);
        line->may_jump = true;
    }
    line->may_fall_through |= taken != 1;
    return taken != 1;
}

/* Runs from line `n` to the next label, or to a branch that is always taken. */
static void follow(Function *function, size_t n, Values *values) {
    for (; n < function->count && !function->failed; n++) {
        Line *line = &function->lines[n];
        char *statement = skip_spaces(line->text);
        if (block_number(function, statement) != SIZE_MAX) {
            arrive(function, n, values);
            return;
        }
        line->reached = true;
        if (!is_branch(unguarded(statement)))
            function->failed |= !values_execute(&function->registers, values, statement);
        else if (!follow_branch(function, line, values))
            return;
    }
}

static void propagate(Function *function) {
    Values values = {0};
    follow(function, 0, &values);
    for (bool again = true; again && !function->failed;) {
        again = false;
        for (size_t n = 0; n < function->count; n++) {
            Line *label = &function->lines[n];
            if (!label->pending)
                continue;
            label->pending = false;
            again = true;
            function->failed |= !values_copy(&values, &label->entry);
            follow(function, n + 1, &values);
        }
    }
    buffer_free(&values);
}

static void blank(Line *line) {
    char *statement = skip_spaces(line->text), *instruction = unguarded(statement);
    if (!line->reached || (is_branch(instruction) && !line->may_jump))
        memset(line->text, ' ', strlen(line->text));
    else if (is_branch(instruction) && !line->may_fall_through)
        memset(statement, ' ', (size_t)(instruction - statement));
}

/* `body` is the line of the opening brace, and `end` the line break before the closing one. */
static void prune_function(char *body, char *end) {
    Function function = {.count = 1};
    ptrdiff_t depth = 0;
    for (char *at = body; at < end; at++) {
        function.count += *at == '\n';
        depth += (*at == '{') - (*at == '}');
    }
    if (depth != 1) /* the brace closes inline assembly, and a later branch could lead back here */
        return;
    function.lines = calloc(function.count, sizeof *function.lines);
    function.labels = calloc(function.count, sizeof *function.labels);
    if (function.lines && function.labels) {
        for (size_t n = 0; n < function.count; n++) {
            function.lines[n].text = body;
            body += strcspn(body, "\n");
            *body++ = '\0';
        }
        function.failed = !find_labels(&function);
        propagate(&function);
        for (size_t n = 0; n < function.count; n++) {
            Line *line = &function.lines[n];
            if (!function.failed)
                blank(line);
            line->text[strlen(line->text)] = '\n';
            buffer_free(&line->entry);
        }
    }
    registers_free(&function.registers);
    free(function.lines);
    free(function.labels);
}

void ptx_prune(char *text) {
    if (!strstr(text, "// Generated by LLVM"))
        return;
    for (char *body, *end; (body = strstr(text, "\n{")) && (end = strstr(body, "\n}")); text = end)
        prune_function(body + 1, end);
}
