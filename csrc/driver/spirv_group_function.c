/* Makes a plain function of a kernel, which the driver's own threads can call. Every function gets
 * the work-group's id and the count of groups as two more parameters, in place of the built-in
 * variables. An empty kernel takes over the entry point, and with it the execution modes. */
#include <string.h>

#include "spirv_reader.h"

enum { NUM_WORKGROUPS = 24, WORKGROUP_SIZE = 25, WORKGROUP_ID = 26, LOCAL_INVOCATION_ID = 27 };
enum { FUNCTION_CONTROL_NONE = 0, MEMORY_ALIGNED = 2 };

typedef struct {
    const Reader *reader;
    Instruction functions; /* the first of them */
    Buffer declarations, code;
    uint32_t bound;
    uint32_t void_type, ulong_type, ulong3_type, zeros, ones;
} Writer;

#define WORDS(...) (const uint32_t[]){__VA_ARGS__}, COUNT_OF(((const uint32_t[]){__VA_ARGS__}))
#define EMIT(out, op, ...) emit(out, op, WORDS(__VA_ARGS__))
#define TYPE(writer, op, ...) declare_type(writer, op, WORDS(__VA_ARGS__))
/* These give the id of the result. */
#define CONSTANT(writer, op, type, ...)                                                            \
    emit_result(writer, &(writer)->declarations, op, type, WORDS(__VA_ARGS__))
#define COMPUTE(writer, op, type, ...)                                                             \
    emit_result(writer, &(writer)->code, op, type, WORDS(__VA_ARGS__))

/* Gives the place of an instruction, to which `extend` adds operands. */
static size_t emit(Buffer *out, uint32_t op, const uint32_t *operands, size_t count) {
    size_t place = out->size;
    buffer_append(out, &(uint32_t){(uint32_t)(count + 1) << 16 | op}, 4);
    if (count)
        buffer_append(out, operands, 4 * count);
    return place;
}

static void extend(Buffer *out, size_t place, const void *operands, size_t count) {
    if (count)
        buffer_append(out, operands, 4 * count);
    if (!out->failed)
        *(uint32_t *)(out->data + place) += (uint32_t)count << 16;
}

static uint32_t emit_result(Writer *writer, Buffer *out, uint32_t op, uint32_t type,
                            const uint32_t *operands, size_t count) {
    uint32_t id = writer->bound++;
    extend(out, EMIT(out, op, type, id), operands, count);
    return id;
}

static size_t copy(Buffer *out, Instruction at) {
    return emit(out, opcode(at), at + 1, length(at) - 1);
}

static void replace(Buffer *out, size_t place, uint32_t index, uint32_t value) {
    if (!out->failed && index < length((Instruction)(out->data + place)))
        ((uint32_t *)(out->data + place))[index] = value;
}

static uint32_t find_type(Instruction at, Instruction end, uint32_t op, const uint32_t *operands,
                          size_t count) {
    for (; at < end; at += length(at))
        if (opcode(at) == op && length(at) == count + 2 &&
            (!count || memcmp(at + 2, operands, 4 * count) == 0))
            return at[1];
    return 0;
}

/* SPIR-V allows each type only once. */
static uint32_t declare_type(Writer *writer, uint32_t op, const uint32_t *operands, size_t count) {
    Buffer *added = &writer->declarations;
    uint32_t id = find_type(writer->reader->first, writer->functions, op, operands, count);
    if (!id && added->size && !added->failed)
        id = find_type((Instruction)added->data, (Instruction)(added->data + added->size), op,
                       operands, count);
    if (!id)
        extend(added, EMIT(added, op, id = writer->bound++), operands, count);
    return id;
}

/* The instruction after a function's parameters, which is a label unless it is imported. */
static Instruction body_of(const Reader *reader, Instruction function) {
    while (function < reader->end && opcode(function) != OP_LABEL &&
           opcode(function) != OP_FUNCTION_END)
        function += length(function);
    return function < reader->end && opcode(function) == OP_LABEL ? function : NULL;
}

static Instruction type_of_function(const Reader *reader, Instruction function) {
    Instruction type = id_at(reader, function, 4)->definition;
    bool is_valid = type && opcode(type) == OP_TYPE_FUNCTION && length(type) > 2;
    return is_valid && length(type) <= MAX_ARGUMENTS ? type : NULL;
}

/* Whether the instruction works without the state that a runtime keeps for a work-group. */
static bool stands_alone(const Reader *reader, Instruction at) {
    switch (opcode(at)) {
    case OP_CAPABILITY:
        return word(at, 1) != CAPABILITY_GROUPS;
    case OP_EXTENSION:
    case OP_CONTROL_BARRIER:
    case OP_GROUP_ASYNC_COPY:
        return false;
    case OP_DECORATE:
        return word(at, 2) != DECORATION_BUILT_IN ||
               (word(at, 3) >= NUM_WORKGROUPS && word(at, 3) <= LOCAL_INVOCATION_ID);
    case OP_VARIABLE:
        return word(at, 3) != STORAGE_WORKGROUP;
    case OP_EXT_INST:
        return word(at, 4) != STD_PRINTF;
    case OP_ACCESS_CHAIN ... OP_IN_BOUNDS_PTR_ACCESS_CHAIN:
    case OP_COPY_OBJECT:
    case OP_PTR_CAST_TO_GENERIC:
    case OP_BITCAST:
        return !id_at(reader, at, 3)->built_in;
    case OP_FUNCTION:
        return type_of_function(reader, at);
    }
    return true;
}

static bool suits(const Reader *reader, const Buffer *signatures) {
    const Signature *kernel = (const Signature *)signatures->data;
    static const uint32_t one_item[] = {1, 1, 1};
    /* The arguments are read where a command keeps them. */
    bool does = signatures->size == sizeof *kernel && kernel->block_alignment <= sizeof(void *) &&
                memcmp(kernel->required_group_size, one_item, sizeof one_item) == 0;
    FOR_EACH_INSTRUCTION (at, reader) {
        does = does && stands_alone(reader, at);
    }
    return does;
}

static uint32_t widened_type(Writer *writer, Instruction function) {
    Instruction type = type_of_function(writer->reader, function);
    uint32_t operands[MAX_ARGUMENTS], count = length(type) - 2;
    memcpy(operands, type + 2, 4 * count);
    operands[count] = operands[count + 1] = writer->ulong3_type;
    return declare_type(writer, OP_TYPE_FUNCTION, operands, count + 2);
}

static uint32_t add_parameter(Writer *writer, uint32_t type) {
    return emit_result(writer, &writer->code, OP_FUNCTION_PARAMETER, type, NULL, 0);
}

static void write_functions(Writer *writer) {
    const Reader *reader = writer->reader;
    Buffer *code = &writer->code;
    uint32_t group = 0, groups = 0;
    for (Instruction at = writer->functions, body = NULL; at < reader->end; at += length(at)) {
        if (at == body) {
            group = add_parameter(writer, writer->ulong3_type);
            groups = add_parameter(writer, writer->ulong3_type);
        }
        uint32_t built_in = opcode(at) == OP_LOAD ? id_at(reader, at, 3)->built_in : 0;
        if (built_in) {
            const uint32_t values[] = {groups, writer->ones, group, writer->zeros};
            EMIT(code, OP_COPY_OBJECT, word(at, 1), word(at, 2), values[built_in - NUM_WORKGROUPS]);
            continue;
        }
        size_t place = copy(code, at);
        if (opcode(at) == OP_FUNCTION && (body = body_of(reader, at)))
            replace(code, place, 4, widened_type(writer, at));
        if (opcode(at) == OP_FUNCTION_CALL && body_of(reader, function_at(reader, at, 3)))
            extend(code, place, WORDS(group, groups));
    }
}

static uint32_t point_at(Writer *writer, uint32_t type, uint32_t base, uint32_t offset) {
    uint32_t bytes = CONSTANT(writer, OP_CONSTANT, writer->ulong_type, offset, 0);
    uint32_t address = COMPUTE(writer, OP_I_ADD, writer->ulong_type, base, bytes);
    return COMPUTE(writer, OP_CONVERT_U_TO_PTR, type, address);
}

static uint32_t load_at(Writer *writer, uint32_t type, uint32_t base, uint32_t offset) {
    uint32_t pointer_type = TYPE(writer, OP_TYPE_POINTER, STORAGE_FUNCTION, type);
    uint32_t pointer = point_at(writer, pointer_type, base, offset);
    return COMPUTE(writer, OP_LOAD, type, pointer, MEMORY_ALIGNED, 1);
}

static uint32_t begin_function(Writer *writer, uint32_t type) {
    return COMPUTE(writer, OP_FUNCTION, writer->void_type, FUNCTION_CONTROL_NONE, type);
}

static void end_function(Writer *writer) {
    emit(&writer->code, OP_RETURN, NULL, 0);
    emit(&writer->code, OP_FUNCTION_END, NULL, 0);
}

static uint32_t write_empty_kernel(Writer *writer) {
    uint32_t id = begin_function(writer, TYPE(writer, OP_TYPE_FUNCTION, writer->void_type));
    EMIT(&writer->code, OP_LABEL, writer->bound++);
    end_function(writer);
    return id;
}

static uint32_t write_caller(Writer *writer, Instruction kernel, const Signature *signature) {
    const Reader *reader = writer->reader;
    uint32_t address = writer->ulong_type, call[MAX_ARGUMENTS + 3] = {word(kernel, 2)}, count = 1;
    uint32_t id =
        begin_function(writer, TYPE(writer, OP_TYPE_FUNCTION, writer->void_type, address, address));
    uint32_t arguments = add_parameter(writer, address), group = add_parameter(writer, address);
    EMIT(&writer->code, OP_LABEL, writer->bound++);
    const Argument *argument = signature->arguments;
    for (Instruction at = kernel; (at = next_parameter(reader, at)); argument++) {
        bool is_struct = argument->kind == ARGUMENT_VALUE && id_at(reader, at, 1)->definition;
        call[count++] =
            (is_struct ? point_at : load_at)(writer, word(at, 1), arguments, argument->offset);
    }
    call[count++] = load_at(writer, writer->ulong3_type, group, offsetof(Group, id));
    call[count++] = load_at(writer, writer->ulong3_type, group, offsetof(Group, count));
    emit_result(writer, &writer->code, OP_FUNCTION_CALL, writer->void_type, call, count);
    end_function(writer);
    return id;
}

static void export_function(Buffer *out, uint32_t function) {
    static const char name[(sizeof GROUP_FUNCTION_NAME + 3) / 4 * 4] = GROUP_FUNCTION_NAME;
    size_t place = EMIT(out, OP_DECORATE, function, DECORATION_LINKAGE);
    extend(out, place, name, sizeof name / 4);
    extend(out, place, WORDS(LINKAGE_EXPORT));
    EMIT(out, OP_DECORATE, function, DECORATION_REFERENCED_INDIRECTLY);
}

static void write_preamble(const Writer *writer, uint32_t kernel, uint32_t caller, Buffer *out) {
    static const char extension[] = "SPV_INTEL_function_pointers";
    _Static_assert(sizeof extension % 4 == 0, "a string is whole words");
    Instruction at = writer->reader->first;
    buffer_append(out, at - HEADER_WORDS, 4 * HEADER_WORDS);
    if (!out->failed)
        ((uint32_t *)out->data)[3] = writer->bound;
    for (; at < writer->functions && opcode(at) == OP_CAPABILITY; at += length(at))
        copy(out, at);
    EMIT(out, OP_CAPABILITY, CAPABILITY_LINKAGE);
    EMIT(out, OP_CAPABILITY, CAPABILITY_INDIRECT_REFERENCES);
    extend(out, emit(out, OP_EXTENSION, NULL, 0), extension, sizeof extension / 4);
    for (bool is_exported = false; at < writer->functions; at += length(at)) {
        /* Decorations end where the types begin. */
        if (!is_exported && opcode(at) >= OP_TYPE_VOID && opcode(at) <= OP_TYPE_FUNCTION) {
            export_function(out, caller);
            is_exported = true;
        }
        size_t place = opcode(at) == OP_NAME ? out->size : copy(out, at);
        if (opcode(at) == OP_ENTRY_POINT || opcode(at) == OP_EXECUTION_MODE)
            replace(out, place, opcode(at) == OP_ENTRY_POINT ? 2 : 1, kernel);
    }
}

static Instruction first_of(const Reader *reader, uint32_t op) {
    FOR_EACH_INSTRUCTION (at, reader) {
        if (opcode(at) == op)
            return at;
    }
    return reader->end;
}

void spirv_write_group_function(const Reader *reader, Buffer *signatures, Buffer *out) {
    if (!suits(reader, signatures))
        return;
    Signature *signature = (Signature *)signatures->data;
    signature->is_group_function = true;
    Writer writer = {reader, first_of(reader, OP_FUNCTION), .bound = reader->bound};
    writer.void_type = declare_type(&writer, OP_TYPE_VOID, NULL, 0);
    writer.ulong_type = TYPE(&writer, OP_TYPE_INT, 64, 0);
    writer.ulong3_type = TYPE(&writer, OP_TYPE_VECTOR, writer.ulong_type, 3);
    uint32_t one = CONSTANT(&writer, OP_CONSTANT, writer.ulong_type, 1, 0);
    uint32_t zero = CONSTANT(&writer, OP_CONSTANT, writer.ulong_type, 0, 0);
    writer.ones = CONSTANT(&writer, OP_CONSTANT_COMPOSITE, writer.ulong3_type, one, one, one);
    writer.zeros = CONSTANT(&writer, OP_CONSTANT_COMPOSITE, writer.ulong3_type, zero, zero, zero);
    write_functions(&writer);
    Instruction kernel = function_at(reader, first_of(reader, OP_ENTRY_POINT), 2);
    uint32_t caller = write_caller(&writer, kernel, signature);
    uint32_t empty_kernel = write_empty_kernel(&writer);
    write_preamble(&writer, empty_kernel, caller, out);
    out->failed |= writer.declarations.failed || writer.code.failed;
    buffer_append(out, writer.declarations.data, writer.declarations.size);
    buffer_append(out, writer.code.data, writer.code.size);
    buffer_free(&writer.declarations);
    buffer_free(&writer.code);
}
