#include "ptx_statements.h"

#include <stdlib.h>

#define MOST_QUOTED 80

typedef struct {
    const char *name;
    size_t scope, statement;
} Label;

static bool is_name_character(char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
           c == '$' || c == '%';
}

size_t name_length(const char *at) {
    size_t length = 0;
    while (is_name_character(at[length]))
        length++;
    return length;
}

bool is_named(const char *at, const char *name) {
    return has_prefix(at, name) && !is_name_character(at[strlen(name)]);
}

void blank_out(char *start, const char *end) {
    for (; start < end; start++)
        *start = *start == '\n' ? '\n' : ' ';
}

/* The first of `marks` outside a string, or the end of the text. `marks` has a quotation mark. */
static char *find_mark(char *at, const char *marks) {
    while (*(at += strcspn(at, marks)) == '"') {
        at += 1 + strcspn(at + 1, "\"\n");
        at += *at == '"';
    }
    return at;
}

void blank_comments(char *text) {
    while (*(text = find_mark(text, "\"/"))) {
        char *end = text[1] == '*' ? strstr(text + 2, "*/") : NULL;
        if (end)
            blank_out(text, end + 2);
        else if (text[1] == '/')
            blank_out(text, text + strcspn(text, "\n"));
        text++;
    }
}

char *find_body(char *text) {
    for (bool in_heading = false; *(text = find_mark(text, "\".;{")); text++) {
        if (*text == '{' && in_heading)
            return text;
        if (is_named(text, ".entry") || is_named(text, ".func"))
            in_heading = true;
        else if (*text == ';') /* the end of a prototype */
            in_heading = false;
        else if (is_named(text, ".pragma") && !*(text = find_mark(text, "\";")))
            break;
    }
    return NULL;
}

ze_result_t body_refuse(const Body *body, const char *at, const char *reason) {
    size_t line = 1;
    for (const char *before = body->module; before < at; before++)
        line += *before == '\n';
    return FAIL(MODULE_BUILD_FAILURE, "line %zu of the PTX %s: %.*s", line, reason,
                (int)MIN(strcspn(at, "\n"), MOST_QUOTED), at);
}

/* Fills in the statement that begins at `start`. Returns what follows it, or NULL. */
static char *read_statement(Statement *statement) {
    char *start = statement->start, *after_name = skip_spaces(start + name_length(start));
    statement->opcode = statement->end = start;
    if (*start == '{') {
        statement->kind = SCOPE;
        return start + 1;
    }
    if (after_name[0] == ':' && after_name[1] != ':') {
        statement->kind = LABEL;
        statement->end = after_name;
        return after_name + 1;
    }
    statement->kind = *start == '.' || *start == '#' ? DIRECTIVE : INSTRUCTION;
    if (*start == '#' || is_named(start, ".loc") || is_named(start, ".file") ||
        is_named(start, ".target")) {
        /* These have no semicolon. One on their line would end a statement that they hide. */
        statement->end = find_mark(start, "\";\n");
        return *statement->end == '\n' ? statement->end : NULL;
    }
    if (*start == '@') {
        char *predicate = start + 1 + strspn(start + 1, "!" BLANKS);
        statement->opcode = skip_spaces(predicate + name_length(predicate));
    }
    statement->end = find_mark(statement->opcode, "\";");
    return *statement->end ? statement->end + 1 : NULL;
}

static int compare_labels(const void *first, const void *second) {
    const Label *a = first, *b = second;
    size_t a_length = name_length(a->name), b_length = name_length(b->name);
    if (a->scope != b->scope)
        return a->scope < b->scope ? -1 : 1;
    if (a_length != b_length)
        return a_length < b_length ? -1 : 1;
    return memcmp(a->name, b->name, a_length);
}

ze_result_t body_read(Body *body, const char *module, char **at) {
    *body = (Body){.module = module};
    Buffer statements = {0};
    for (size_t scope = 0, depth = 0; !body->count || depth;) {
        Statement statement = {.start = skip_spaces(*at), .scope = scope};
        if (*statement.start == '}') {
            body->statements[scope].end = statement.start;
            scope = body->statements[scope].scope;
            depth--;
            *at = statement.start + 1;
            continue;
        }
        if (!*statement.start)
            return body_refuse(body, body->statements[0].start, "opens a body that never closes");
        if (!(*at = read_statement(&statement)))
            return body_refuse(body, statement.start, "has a statement with no clear end");
        if (statement.kind == SCOPE) {
            scope = body->count;
            depth++;
        } else if (statement.kind == LABEL) {
            buffer_append(&body->labels, &(Label){statement.start, scope, body->count},
                          sizeof(Label));
        }
        buffer_append(&statements, &statement, sizeof statement);
        body->statements = (Statement *)(void *)statements.data;
        body->count++;
        if (statements.failed || body->labels.failed)
            return OUT_OF_MEMORY();
    }
    if (body->labels.size)
        qsort(body->labels.data, body->labels.size / sizeof(Label), sizeof(Label), compare_labels);
    return ZE_RESULT_SUCCESS;
}

void body_free(Body *body) {
    free(body->statements);
    buffer_free(&body->labels);
}

ze_result_t body_find_label(const Body *body, const Statement *from, const char *name,
                            size_t *label) {
    Label wanted = {.name = name, .scope = from->scope};
    for (; body->labels.size; wanted.scope = body->statements[wanted.scope].scope) {
        const Label *found = bsearch(&wanted, body->labels.data, body->labels.size / sizeof(Label),
                                     sizeof(Label), compare_labels);
        if (found) {
            *label = found->statement;
            return ZE_RESULT_SUCCESS;
        }
        if (wanted.scope == 0)
            break;
    }
    return body_refuse(body, from->start, "names a label that is not in its scope");
}

const char *first_operand(const Statement *statement) {
    return skip_spaces(statement->opcode + strcspn(statement->opcode, BLANKS ";{[(%$"));
}

const char *next_operand(const Statement *statement, const char *at) {
    for (int depth = 0; at < statement->end; at++) {
        depth +=
            (*at == '{' || *at == '[' || *at == '(') - (*at == '}' || *at == ']' || *at == ')');
        if (*at == ',' && depth == 0)
            return skip_spaces(at + 1);
    }
    return statement->end;
}
