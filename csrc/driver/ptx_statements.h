/* Splits the body of a PTX function into statements, and finds the labels that they name. */
#ifndef DNNL_LZ_DRIVER_PTX_STATEMENTS_H
#define DNNL_LZ_DRIVER_PTX_STATEMENTS_H

#include <string.h>

#include "support.h"

#define BLANKS " \t\r\n"

typedef enum { INSTRUCTION, LABEL, SCOPE, DIRECTIVE } StatementKind;

typedef struct {
    StatementKind kind;
    char *start;
    char *opcode; /* past an instruction's guard, such as `@!%p3` */
    char *end;    /* at the semicolon, the colon or the closing brace */
    size_t scope; /* the statement that opens the braces around it */
} Statement;

typedef struct {
    const char *module;    /* the whole text, for line numbers */
    Statement *statements; /* the first is the function's own scope */
    size_t count;
    Buffer labels; /* sorted */
} Body;

static inline bool has_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline char *skip_spaces(const char *at) {
    return (char *)at + strspn(at, BLANKS);
}

/* The length of the identifier at `at`, or of an instruction's name without its qualifiers. */
size_t name_length(const char *at);

/* Whether `at` begins with the whole of `name`, whatever qualifiers follow. */
bool is_named(const char *at, const char *name);

/* Writes spaces over all but the line breaks. */
void blank_out(char *start, const char *end);

/* The functions below take text without comments. */
void blank_comments(char *text);

/* The brace that opens the next function's body, or NULL. */
char *find_body(char *text);

/* Reads the body that opens at `*at`, and moves past it. Free it even after a failure. */
ze_result_t body_read(Body *body, const char *module, char **at);
void body_free(Body *body);

/* Both give the statement's end if there is no such operand. `{a, b}` and `p|q` are one each. */
const char *first_operand(const Statement *statement);
const char *next_operand(const Statement *statement, const char *operand);

/* The statement that is the label `name`, as seen from the statement `from`. */
ze_result_t body_find_label(const Body *body, const Statement *from, const char *name,
                            size_t *label);

/* Fails the build, and names the line of `at`. */
ze_result_t body_refuse(const Body *body, const char *at, const char *reason);

#endif
