/* Reads kernel signatures from PTX text and adapts the text for the CUDA driver's compiler. */
#include <string.h>

#include "signature.h"

#define CONSTANT_PREFIX "__spec_"
#define LOCAL_MEMORY "__dnnl_lz_local"

/* A chained kernel may be started early, so it first waits for the one before it. The exit is
 * never taken; it keeps the compiler from moving read-only loads above the wait. */
#define CHAINING_WAIT                                                                              \
    " griddepcontrol.wait; griddepcontrol.launch_dependents;"                                      \
    " { .reg .b32 %size; .reg .pred %never; mov.u32 %size, %dynamic_smem_size;"                    \
    " setp.eq.u32 %never, %size, 0x7fffffff; @%never exit; }"
/* A kernel with this statement waits there instead. */
#define AWAIT_PREVIOUS "__await_previous"
/* With an argument's number after it, this stands for that argument, and makes it a tensor map. */
#define TENSOR_MAP_PREFIX "__tensor_map_"

/* A word, a quoted string or one punctuation mark. It is empty at the end of the text. */
typedef struct {
    const char *text;
    size_t length;
} Token;

typedef struct {
    Token token;
    const char *copied; /* the text before this has been written or dropped */
    Buffer *out;
    const ze_module_constants_t *constants;
    bool chained, has_constants;
    Signature *signature; /* of the current kernel, with the names of its arguments */
    Token names[MAX_ARGUMENTS];
} Editor;

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_word_character(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
           c == '$' || c == '%' || c == '.';
}

static const char *skip_blanks(const char *at) {
    for (;;) {
        at += strspn(at, " \t\r\n");
        if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at;
        }
    }
}

static Token token_after(Token previous) {
    const char *start = skip_blanks(previous.text + previous.length), *end = start;
    if (*end == '"') {
        end += 1 + strcspn(end + 1, "\"");
    } else if (is_word_character(*end)) {
        /* A dot begins a new token only in a directive: `.ptr.global` is two, `ld.param` one. */
        for (end++; is_word_character(*end) && !(*start == '.' && *end == '.');)
            end += end[1] == ':' && end[2] == ':' ? 3 : 1; /* as in `ld.param::entry` */
        return (Token){start, (size_t)(end - start)};
    }
    return (Token){start, (size_t)(end - start) + (*end != '\0')};
}

static bool starts_with(Token token, const char *prefix) {
    return token.length >= strlen(prefix) && memcmp(token.text, prefix, strlen(prefix)) == 0;
}

static bool is(Token token, const char *text) {
    return token.length == strlen(text) && starts_with(token, text);
}

/* Reads decimal digits and moves past them. Values beyond 32 bits saturate just above that. */
static uint64_t read_number(const char **at) {
    uint64_t value = 0;
    for (; is_digit(**at); ++*at)
        value = MIN(value * 10 + (uint64_t)(**at - '0'), (uint64_t)UINT32_MAX + 1);
    return value;
}

static uint64_t number_in(Token token, size_t offset) {
    const char *at = token.text + MIN(offset, token.length);
    return read_number(&at);
}

static Token advance(Editor *editor) {
    return editor->token = token_after(editor->token);
}

/* Writes the text up to and including the current token. */
static void keep(Editor *editor) {
    const char *end = editor->token.text + editor->token.length;
    buffer_append(editor->out, editor->copied, (size_t)(end - editor->copied));
    editor->copied = end;
}

/* Writes the text up to the current token, and drops the token. */
static void drop(Editor *editor) {
    buffer_append(editor->out, editor->copied, (size_t)(editor->token.text - editor->copied));
    editor->copied = editor->token.text + editor->token.length;
}

static bool is_constant(Token token) {
    return starts_with(token, CONSTANT_PREFIX) && is_digit(token.text[strlen(CONSTANT_PREFIX)]);
}

static ze_result_t read_constant(const Editor *editor, Token token, uint32_t *result) {
    const char *at = token.text + strlen(CONSTANT_PREFIX);
    uint64_t id = read_number(&at), value = 0;
    if (at[0] == '_' && is_digit(at[1])) {
        at++;
        value = read_number(&at);
    }
    REQUIRE(at == token.text + token.length && value <= UINT32_MAX, MODULE_BUILD_FAILURE,
            "%.*s is not of the form __spec_ID or __spec_ID_DEFAULT", (int)token.length,
            token.text);
    for (uint32_t i = 0; editor->constants && i < editor->constants->numConstants; i++) {
        if (editor->constants->pConstantIds[i] == id) {
            uint32_t given;
            memcpy(&given, editor->constants->pConstantValues[i], sizeof given);
            value = given;
        }
    }
    *result = (uint32_t)value;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t fill_constant(Editor *editor) {
    uint32_t value;
    TRY(read_constant(editor, editor->token, &value));
    editor->has_constants = true;
    drop(editor);
    buffer_printf(editor->out, "%u", value);
    return ZE_RESULT_SUCCESS;
}

/* Drops a directive whose constant is 0. No limit on registers differs from even the highest. */
static ze_result_t drop_if_absent(Editor *editor) {
    uint32_t value = 1;
    if (is_constant(token_after(editor->token)))
        TRY(read_constant(editor, token_after(editor->token), &value));
    if (!value) {
        drop(editor);
        advance(editor);
        drop(editor);
    }
    while (!value && is(token_after(editor->token), ",")) {
        for (int n = 0; n < 2; n++) {
            advance(editor);
            drop(editor);
        }
    }
    return ZE_RESULT_SUCCESS;
}

/* Reads `.param [.align N] .TYPE [.ptr .SPACE .align N] NAME[[COUNT]]` up to the next , or ). */
static ze_result_t read_parameter(Editor *editor, Signature *signature) {
    ArgumentKind kind = ARGUMENT_VALUE;
    uint64_t size = 0, alignment = 0;
    while (advance(editor).text[0] == '.') {
        Token token = editor->token;
        if (is(token, ".ptr")) {
            Token space = token_after(token);
            REQUIRE(!is(space, ".const"), MODULE_BUILD_FAILURE,
                    "kernel %.200s takes a pointer to constant memory, which CUDA cannot pass; "
                    "use a const global pointer",
                    signature->name);
            kind = is(space, ".shared") ? ARGUMENT_LOCAL : ARGUMENT_POINTER;
        } else if (is(token, ".align")) {
            if (kind == ARGUMENT_LOCAL)
                drop(editor);
            advance(editor);
            if (kind == ARGUMENT_VALUE)
                alignment = number_in(editor->token, 0);
        } else if (kind == ARGUMENT_VALUE) {
            size = number_in(token, 2) / 8;
        }
        if (kind == ARGUMENT_LOCAL) /* it becomes a plain offset */
            drop(editor);
    }
    Token name = editor->token;
    alignment = MAX(alignment, size);
    if (is(advance(editor), "[")) {
        size *= number_in(advance(editor), 0);
        advance(editor);
        advance(editor);
    }
    REQUIRE(kind == ARGUMENT_VALUE || size == sizeof(void *), MODULE_BUILD_FAILURE,
            "kernel %.200s must use 64-bit pointers", signature->name);
    TRY(signature_add(signature, kind, size, alignment, false));
    editor->names[signature->argument_count - 1] = name;
    return ZE_RESULT_SUCCESS;
}

/* Reads up to three numbers or constants. */
static ze_result_t read_size(Editor *editor, uint32_t size[3]) {
    size[1] = size[2] = 1;
    for (int axis = 0; axis < 3; axis++) {
        size[axis] = (uint32_t)number_in(advance(editor), 0);
        if (is_constant(editor->token)) {
            TRY(read_constant(editor, editor->token, &size[axis]));
            TRY(fill_constant(editor));
        }
        if (axis == 2 || !is(token_after(editor->token), ","))
            break;
        advance(editor);
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t read_cluster_size(Editor *editor, uint32_t size[3]) {
    const char *directive = editor->token.text;
    TRY(drop_if_absent(editor));
    return editor->token.text == directive ? read_size(editor, size) : ZE_RESULT_SUCCESS;
}

static bool places_its_wait(Token token) {
    while (token.length && !is(token, ".entry") && !is(token, ".func") &&
           !is(token, AWAIT_PREVIOUS))
        token = token_after(token);
    return is(token, AWAIT_PREVIOUS);
}

static ze_result_t fill_wait(Editor *editor) {
    drop(editor);
    REQUIRE(is(advance(editor), ";"), MODULE_BUILD_FAILURE,
            AWAIT_PREVIOUS " must be followed by a semicolon");
    drop(editor);
    buffer_printf(editor->out, "%s", editor->chained ? CHAINING_WAIT : "");
    return ZE_RESULT_SUCCESS;
}

/* Reads from `.entry` to the brace that opens the body. */
static ze_result_t read_kernel(Editor *editor, Buffer *signatures) {
    Token name = advance(editor);
    Signature *signature;
    TRY(signature_begin(signatures, name.text, name.length, &signature));
    editor->signature = signature;
    while (advance(editor).length && !is(editor->token, "{")) {
        if (is(editor->token, ".param"))
            TRY(read_parameter(editor, signature));
        else if (is(editor->token, ".reqntid"))
            TRY(read_size(editor, signature->required_group_size));
        else if (is(editor->token, ".reqnctapercluster"))
            TRY(read_cluster_size(editor, signature->cluster_size));
        else if (is(editor->token, ".maxnreg"))
            TRY(drop_if_absent(editor));
        else if (is_constant(editor->token))
            TRY(fill_constant(editor));
    }
    if (editor->chained && !places_its_wait(editor->token)) {
        keep(editor);
        buffer_printf(editor->out, "%s", CHAINING_WAIT);
    }
    return ZE_RESULT_SUCCESS;
}

/* After `ld.param.TYPE REGISTER, [NAME];` of a local argument, turns the offset into an address. */
static void rebase_local(Editor *editor) {
    Token load = editor->token, target = token_after(load);
    Token name = token_after(token_after(token_after(target)));
    for (uint32_t i = 0; i < editor->signature->argument_count; i++) {
        Token local = editor->names[i];
        if (editor->signature->arguments[i].kind != ARGUMENT_LOCAL || local.length != name.length ||
            memcmp(local.text, name.text, name.length) != 0)
            continue;
        int bits = (int)number_in(load, load.length - 2), width = (int)target.length;
        while (editor->token.length && !is(editor->token, ";"))
            advance(editor);
        keep(editor);
        buffer_printf(editor->out,
                      " { .reg .b%d %%base; mov.u%d %%base, " LOCAL_MEMORY
                      "; add.s%d %.*s, %.*s, %%base; }",
                      bits, bits, bits, width, target.text, width, target.text);
        return;
    }
}

/* The widest swizzle of a tensor map repeats after 1024 bytes. */
static void declare_local_memory(Editor *editor) {
    if (strstr(editor->copied, ".ptr .shared") || strstr(editor->copied, ".ptr.shared"))
        buffer_printf(editor->out, " .extern .shared .align %d .b8 " LOCAL_MEMORY "[];",
                      strstr(editor->copied, TENSOR_MAP_PREFIX) ? 1024 : 128);
}

static ze_result_t name_tensor_map(Editor *editor) {
    Token token = editor->token;
    Signature *signature = editor->signature;
    const char *digits = token.text + strlen(TENSOR_MAP_PREFIX), *end = digits;
    uint64_t index = read_number(&end);
    Argument *argument =
        signature && index < signature->argument_count ? &signature->arguments[index] : NULL;
    REQUIRE(end > digits && end == token.text + token.length && argument &&
                argument->size == TENSOR_MAP_BYTES && argument->offset % TENSOR_MAP_ALIGNMENT == 0,
            MODULE_BUILD_FAILURE, "%.*s names no argument of %d bytes that is aligned to %d",
            (int)token.length, token.text, TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT);
    argument->kind = ARGUMENT_TENSOR_MAP;
    signature->has_tensor_maps = true;
    drop(editor);
    buffer_append(editor->out, editor->names[index].text, editor->names[index].length);
    return ZE_RESULT_SUCCESS;
}

/* griddepcontrol needs PTX 7.8 and sm_90. */
static void raise_version(Editor *editor) {
    const char *at = advance(editor).text;
    uint64_t major = read_number(&at);
    at += *at == '.';
    if (major < 7 || (major == 7 && read_number(&at) < 8)) {
        drop(editor);
        buffer_printf(editor->out, "7.8");
    }
}

static void raise_target(Editor *editor) {
    if (number_in(advance(editor), strlen("sm_")) < 90) {
        drop(editor);
        buffer_printf(editor->out, "sm_90");
    }
}

/* Every edit stays on its line, so the compiler's messages fit the caller's text. */
static ze_result_t edit(Editor *editor, Buffer *signatures) {
    REQUIRE(is(token_after(editor->token), ".version"), INVALID_NATIVE_BINARY,
            "the module is neither PTX nor a native binary of this driver");
    while (advance(editor).length) {
        Token token = editor->token;
        if (is(token, ".entry")) {
            TRY(read_kernel(editor, signatures));
        } else if (is_constant(token)) {
            TRY(fill_constant(editor));
        } else if (is(token, AWAIT_PREVIOUS)) {
            TRY(fill_wait(editor));
        } else if (starts_with(token, TENSOR_MAP_PREFIX)) {
            TRY(name_tensor_map(editor));
        } else if (editor->signature && editor->signature->local_count &&
                   starts_with(token, "ld.param")) {
            rebase_local(editor);
        } else if (is(token, ".address_size")) {
            advance(editor);
            keep(editor);
            declare_local_memory(editor);
        } else if (editor->chained && is(token, ".version")) {
            raise_version(editor);
        } else if (editor->chained && is(token, ".target")) {
            raise_target(editor);
        }
    }
    keep(editor);
    return editor->out->failed ? OUT_OF_MEMORY() : ZE_RESULT_SUCCESS;
}

ze_result_t ptx_prepare(const void *code, size_t size, const ze_module_constants_t *constants,
                        bool chained, Buffer *signatures, Buffer *out) {
    Buffer text = {0};
    buffer_append(&text, code, size);
    if (text.failed)
        return OUT_OF_MEMORY();
    Editor editor = {.token = {text.data, 0},
                     .copied = text.data,
                     .out = out,
                     .constants = constants,
                     .chained = chained};
    ze_result_t result = edit(&editor, signatures);
    if (result == ZE_RESULT_SUCCESS && editor.has_constants)
        result = ptx_prune(out->data);
    buffer_free(&text);
    return result;
}
