/* Reads kernel signatures from SPIR-V, and refuses modules that are cut short or not for compute:
 * an OpenCL runtime may abort on those. */
#include <stdlib.h>
#include <string.h>

#include "spirv_reader.h"

static ze_result_t check_framing(const Reader *reader) {
    uint32_t last = 0;
    bool is_for_compute = false;
    FOR_EACH_INSTRUCTION (at, reader) {
        REQUIRE(length(at) > 0 && length(at) <= reader->end - at, MODULE_BUILD_FAILURE,
                "the SPIR-V is cut short or damaged");
        last = opcode(at);
        if (last == OP_MEMORY_MODEL)
            is_for_compute =
                word(at, 1) == ADDRESSING_PHYSICAL64 && word(at, 2) == MEMORY_MODEL_OPENCL;
    }
    bool is_empty = last == OP_SOURCE || last == OP_SOURCE_EXTENSION;
    REQUIRE(last == OP_FUNCTION_END || is_empty, MODULE_BUILD_FAILURE, "the SPIR-V is cut short");
    REQUIRE(is_for_compute, MODULE_BUILD_FAILURE,
            "the SPIR-V must use Physical64 addressing and the OpenCL memory model");
    return ZE_RESULT_SUCCESS;
}

static void set_layout(Id *type, uint64_t size, uint64_t alignment) {
    type->size = (uint32_t)MIN(size, HUGE_TYPE);
    type->alignment = (uint32_t)MIN(alignment, HUGE_TYPE);
}

static void lay_out_struct(const Reader *reader, Instruction at) {
    Id *type = id_at(reader, at, 1);
    uint64_t size = 0, alignment = 1;
    for (uint32_t i = 2; i < length(at); i++) {
        const Id *member = id_at(reader, at, i);
        uint64_t member_alignment = type->is_packed ? 1 : MAX(member->alignment, 1);
        size = align_up(size, member_alignment) + member->size;
        alignment = MAX(alignment, member_alignment);
    }
    set_layout(type, align_up(size, alignment), alignment);
}

static void read_type(const Reader *reader, Instruction at) {
    Id *type = id_at(reader, at, 1);
    const Id *element = id_at(reader, at, 2);
    switch (opcode(at)) {
    case OP_TYPE_BOOL:
        set_layout(type, 1, 1);
        break;
    case OP_TYPE_INT:
    case OP_TYPE_FLOAT:
        set_layout(type, word(at, 2) / 8, word(at, 2) / 8);
        break;
    case OP_TYPE_VECTOR: {
        uint64_t size = (uint64_t)element->size * (word(at, 3) == 3 ? 4 : word(at, 3));
        set_layout(type, size, size);
        break;
    }
    case OP_TYPE_ARRAY: {
        Instruction count = id_at(reader, at, 3)->definition;
        set_layout(type, count ? (uint64_t)element->size * word(count, 3) : 0, element->alignment);
        break;
    }
    case OP_TYPE_STRUCT:
        lay_out_struct(reader, at);
        break;
    case OP_TYPE_POINTER:
        type->definition = at;
        set_layout(type, sizeof(void *), sizeof(void *));
        break;
    case OP_TYPE_FUNCTION:
        type->definition = at;
        break;
    }
}

static void read_declarations(const Reader *reader, SpirvNeeds *needs) {
    FOR_EACH_INSTRUCTION (at, reader) {
        Id *first = id_at(reader, at, 1), *second = id_at(reader, at, 2);
        switch (opcode(at)) {
        case OP_CAPABILITY:
            needs->uses_fp64 |= word(at, 1) == CAPABILITY_FLOAT64;
            break;
        case OP_DECORATE:
            first->is_packed |= word(at, 2) == DECORATION_PACKED;
            first->is_read_only |=
                word(at, 2) == DECORATION_PARAMETER_ATTRIBUTE &&
                (word(at, 3) == ATTRIBUTE_NO_WRITE || word(at, 3) == ATTRIBUTE_NO_READ_WRITE);
            if (word(at, 2) == DECORATION_BUILT_IN)
                first->built_in = word(at, 3);
            if (word(at, 2) == DECORATION_SPEC_ID) {
                first->has_spec_id = true;
                first->spec_id = word(at, 3);
            }
            break;
        case OP_SPEC_CONSTANT_TRUE:
        case OP_SPEC_CONSTANT_FALSE:
        case OP_SPEC_CONSTANT:
            if (second->has_spec_id)
                buffer_append(&needs->constants, &(SpecConstant){second->spec_id, first->size},
                              sizeof(SpecConstant));
            break;
        case OP_BITCAST:
        case OP_PTR_CAST_TO_GENERIC: {
            const Id *source = id_at(reader, at, 3);
            second->cast_from =
                source->cast_from ? source->cast_from : (uint32_t)(source - reader->ids);
            break;
        }
        case OP_CONSTANT:
        case OP_FUNCTION:
            second->definition = at;
            break;
        default:
            read_type(reader, at);
        }
    }
}

static bool mark_written(const Reader *reader, Instruction at, uint32_t index) {
    Id *pointer = id_at(reader, at, index);
    bool is_news = !pointer->is_written;
    pointer->is_written = true;
    return is_news;
}

static Id *variable_at(const Reader *reader, Instruction at, uint32_t index) {
    Id *pointer = id_at(reader, at, index);
    return pointer->cast_from ? &reader->ids[pointer->cast_from] : pointer;
}

static bool is_vector_store(uint32_t number) {
    return number == STD_VSTOREN || (number >= STD_VSTORE_HALF && number <= STD_VSTORE_HALFN_R) ||
           number == STD_VSTOREA_HALFN || number == STD_VSTOREA_HALFN_R;
}

/* Marks the pointers that `at` stores through, or derives a written pointer from. */
static bool trace_writes(const Reader *reader, Instruction at) {
    bool result_is_written = id_at(reader, at, 2)->is_written, changed = false;
    switch (opcode(at)) {
    case OP_LOAD: /* unoptimized code keeps every pointer in a variable */
        changed = result_is_written && !variable_at(reader, at, 3)->holds_written;
        variable_at(reader, at, 3)->holds_written |= result_is_written;
        return changed;
    case OP_STORE:
        changed = variable_at(reader, at, 1)->holds_written && mark_written(reader, at, 2);
        return mark_written(reader, at, 1) || changed;
    case OP_COPY_MEMORY:
    case OP_COPY_MEMORY_SIZED:
    case OP_ATOMIC_STORE:
        return mark_written(reader, at, 1);
    case OP_ATOMIC_EXCHANGE ... OP_ATOMIC_XOR:
    case OP_ATOMIC_FLOAT_MIN:
    case OP_ATOMIC_FLOAT_MAX:
    case OP_ATOMIC_FLOAT_ADD:
        return mark_written(reader, at, 3);
    case OP_EXT_INST:
        return is_vector_store(word(at, 4)) && mark_written(reader, at, 7);
    case OP_ACCESS_CHAIN:
    case OP_IN_BOUNDS_ACCESS_CHAIN:
    case OP_PTR_ACCESS_CHAIN:
    case OP_IN_BOUNDS_PTR_ACCESS_CHAIN:
    case OP_COPY_OBJECT:
    case OP_PTR_CAST_TO_GENERIC:
    case OP_GENERIC_CAST_TO_PTR:
    case OP_BITCAST:
        return result_is_written && mark_written(reader, at, 3);
    case OP_SELECT:
    case OP_PHI:
        for (uint32_t i = 3; result_is_written && i < length(at); i++)
            changed |= mark_written(reader, at, i);
        return changed;
    case OP_FUNCTION_CALL: {
        Instruction parameter = function_at(reader, at, 3);
        for (uint32_t i = 4; i < length(at) && (parameter = next_parameter(reader, parameter)); i++)
            if (id_at(reader, parameter, 2)->is_written)
                changed |= mark_written(reader, at, i);
        return changed;
    }
    }
    return false;
}

/* Follows each store back to the parameters it may go through, except by way of a struct. */
static ze_result_t find_written_pointers(const Reader *reader) {
    FOR_EACH_INSTRUCTION (at, reader) {
        REQUIRE(opcode(at) != OP_FUNCTION_CALL || function_at(reader, at, 3), MODULE_BUILD_FAILURE,
                "the SPIR-V is cut short: it calls a function that it lacks");
    }
    for (bool changed = true; changed;) {
        changed = false;
        FOR_EACH_INSTRUCTION (at, reader) {
            changed |= trace_writes(reader, at);
        }
    }
    return ZE_RESULT_SUCCESS;
}

static bool is_global_pointer(const Reader *reader, Instruction parameter) {
    Instruction type = id_at(reader, parameter, 1)->definition;
    return type && opcode(type) == OP_TYPE_POINTER && word(type, 2) == STORAGE_GLOBAL;
}

/* Where the compiler has marked a kernel's read-only pointers, the others are there to be written.
 */
static void trust_read_only_marks(const Reader *reader, Instruction function) {
    bool has_marks = false;
    for (Instruction at = function; (at = next_parameter(reader, at));)
        has_marks |= is_global_pointer(reader, at) && id_at(reader, at, 2)->is_read_only;
    for (Instruction at = function; has_marks && (at = next_parameter(reader, at));)
        id_at(reader, at, 2)->is_written =
            is_global_pointer(reader, at) && !id_at(reader, at, 2)->is_read_only;
}

static ze_result_t read_parameter(const Reader *reader, Instruction at, Signature *signature) {
    const Id *type = id_at(reader, at, 1);
    ArgumentKind kind = ARGUMENT_VALUE;
    if (type->definition && opcode(type->definition) == OP_TYPE_POINTER) {
        uint32_t storage = word(type->definition, 2);
        if (storage == STORAGE_FUNCTION) /* a struct passed by value */
            type = id_at(reader, type->definition, 3);
        else
            kind = storage == STORAGE_WORKGROUP ? ARGUMENT_LOCAL : ARGUMENT_POINTER;
    }
    return signature_add(signature, kind, type->size, type->alignment,
                         kind == ARGUMENT_POINTER && id_at(reader, at, 2)->is_written);
}

static ze_result_t read_kernel(const Reader *reader, Instruction entry, Buffer *signatures) {
    Instruction function = function_at(reader, entry, 2);
    REQUIRE(word(entry, 1) == EXECUTION_MODEL_KERNEL && length(entry) > 3, MODULE_BUILD_FAILURE,
            "the SPIR-V has an entry point that is not a compute kernel");
    REQUIRE(function, MODULE_BUILD_FAILURE, "the SPIR-V is cut short: a kernel has no body");
    const char *name = (const char *)&entry[3];
    trust_read_only_marks(reader, function);
    Signature *signature;
    TRY(signature_begin(signatures, name, strnlen(name, 4 * (length(entry) - 3)), &signature));
    for (Instruction at = function; (at = next_parameter(reader, at));)
        TRY(read_parameter(reader, at, signature));
    FOR_EACH_INSTRUCTION (at, reader) {
        if (opcode(at) == OP_FUNCTION)
            break;
        if (opcode(at) != OP_EXECUTION_MODE || word(at, 1) != word(entry, 2))
            continue;
        if (word(at, 2) == MODE_SUBGROUP_SIZE)
            signature->required_sub_group_size = word(at, 3);
        for (uint32_t axis = 0; word(at, 2) == MODE_LOCAL_SIZE && axis < 3; axis++)
            signature->required_group_size[axis] = word(at, 3 + axis);
        for (uint32_t axis = 0; word(at, 2) == MODE_LOCAL_SIZE_HINT && axis < 3; axis++)
            signature->group_size_hint[axis] = word(at, 3 + axis);
        if (word(at, 2) == MODE_VECTOR_TYPE_HINT)
            signature->vector_type_hint = word(at, 3) + 1;
    }
    return ZE_RESULT_SUCCESS;
}

static bool has_capability(const Reader *reader, uint32_t capability) {
    FOR_EACH_INSTRUCTION (at, reader) {
        if (opcode(at) != OP_CAPABILITY || word(at, 1) == capability)
            return opcode(at) == OP_CAPABILITY;
    }
    return false;
}

/* Compilers export the body of each kernel too, under the kernel's name. */
static bool exports_function(const Reader *reader, Instruction at, const Buffer *signatures) {
    if (opcode(at) != OP_DECORATE || word(at, 2) != DECORATION_LINKAGE || length(at) < 5 ||
        word(at, length(at) - 1) != LINKAGE_EXPORT || !function_at(reader, at, 1))
        return false;
    const Signature *kernels = (const Signature *)signatures->data;
    for (size_t i = 0; i < signatures->size / sizeof *kernels; i++)
        if (strncmp((const char *)&at[3], kernels[i].name, 4 * (length(at) - 3)) == 0)
            return false;
    return true;
}

/* An OpenCL runtime drops the functions that no kernel calls by name, unless they are so marked. */
static void mark_exports_callable(const Reader *reader, const Buffer *signatures, Buffer *out) {
    const uint32_t capability[] = {2 << 16 | OP_CAPABILITY, CAPABILITY_INDIRECT_REFERENCES};
    buffer_append(out, reader->first - HEADER_WORDS, 4 * HEADER_WORDS);
    buffer_append(out, capability, sizeof capability);
    FOR_EACH_INSTRUCTION (at, reader) {
        const uint32_t mark[] = {3 << 16 | OP_DECORATE, word(at, 1),
                                 DECORATION_REFERENCED_INDIRECTLY};
        buffer_append(out, at, 4 * length(at));
        if (exports_function(reader, at, signatures))
            buffer_append(out, mark, sizeof mark);
    }
}

static ze_result_t read_module(const Reader *reader, Buffer *signatures, SpirvNeeds *needs) {
    TRY(check_framing(reader));
    read_declarations(reader, needs);
    TRY(find_written_pointers(reader));
    FOR_EACH_INSTRUCTION (at, reader) {
        if (opcode(at) == OP_ENTRY_POINT)
            TRY(read_kernel(reader, at, signatures));
    }
    if (has_capability(reader, CAPABILITY_FUNCTION_POINTERS))
        mark_exports_callable(reader, signatures, &needs->callable);
    else if (needs->wants_group_function)
        spirv_write_group_function(reader, signatures, &needs->callable);
    return needs->constants.failed || needs->callable.failed ? OUT_OF_MEMORY() : ZE_RESULT_SUCCESS;
}

ze_result_t spirv_read(const void *code, size_t size, Buffer *signatures, SpirvNeeds *needs) {
    uint32_t header[HEADER_WORDS] = {0};
    memcpy(header, code, MIN(size, sizeof header));
    REQUIRE(header[0] == SPIRV_MAGIC, MODULE_BUILD_FAILURE, "the module is not SPIR-V");
    REQUIRE(size > sizeof header && size % 4 == 0 && header[3] > 0 && header[3] <= MAX_ID_BOUND,
            MODULE_BUILD_FAILURE, "the SPIR-V is cut short or damaged");
    needs->version = ZE_MAKE_VERSION(header[1] >> 16 & 0xff, header[1] >> 8 & 0xff);

    uint32_t *words = malloc(size); /* the caller's bytes need not be aligned */
    Id *ids = calloc(header[3], sizeof *ids);
    ze_result_t result;
    if (words && ids) {
        memcpy(words, code, size);
        Reader reader = {words + HEADER_WORDS, words + size / 4, ids, header[3]};
        result = read_module(&reader, signatures, needs);
    } else {
        result = OUT_OF_MEMORY();
    }
    free(ids);
    free(words);
    return result;
}

void spirv_needs_free(SpirvNeeds *needs) {
    buffer_free(&needs->constants);
    buffer_free(&needs->callable);
}
