/* SPIR-V's words, and what spirv.c has learned of a module's ids. */
#ifndef DNNL_LZ_DRIVER_SPIRV_READER_H
#define DNNL_LZ_DRIVER_SPIRV_READER_H

#include "signature.h"

#define SPIRV_MAGIC 0x07230203u
#define HEADER_WORDS 5
#define MAX_ID_BOUND 0x400000u
#define HUGE_TYPE UINT32_MAX

enum {
    OP_SOURCE = 3,
    OP_SOURCE_EXTENSION = 4,
    OP_NAME = 5,
    OP_EXTENSION = 10,
    OP_EXT_INST = 12,
    OP_MEMORY_MODEL = 14,
    OP_ENTRY_POINT = 15,
    OP_EXECUTION_MODE = 16,
    OP_CAPABILITY = 17,
    OP_TYPE_VOID = 19,
    OP_TYPE_BOOL = 20,
    OP_TYPE_INT = 21,
    OP_TYPE_FLOAT = 22,
    OP_TYPE_VECTOR = 23,
    OP_TYPE_ARRAY = 28,
    OP_TYPE_STRUCT = 30,
    OP_TYPE_POINTER = 32,
    OP_TYPE_FUNCTION = 33,
    OP_CONSTANT = 43,
    OP_CONSTANT_COMPOSITE = 44,
    OP_SPEC_CONSTANT_TRUE = 48,
    OP_SPEC_CONSTANT_FALSE = 49,
    OP_SPEC_CONSTANT = 50,
    OP_FUNCTION = 54,
    OP_FUNCTION_PARAMETER = 55,
    OP_FUNCTION_END = 56,
    OP_FUNCTION_CALL = 57,
    OP_VARIABLE = 59,
    OP_LOAD = 61,
    OP_STORE = 62,
    OP_COPY_MEMORY = 63,
    OP_COPY_MEMORY_SIZED = 64,
    OP_ACCESS_CHAIN = 65,
    OP_IN_BOUNDS_ACCESS_CHAIN = 66,
    OP_PTR_ACCESS_CHAIN = 67,
    OP_IN_BOUNDS_PTR_ACCESS_CHAIN = 70,
    OP_DECORATE = 71,
    OP_COPY_OBJECT = 83,
    OP_CONVERT_U_TO_PTR = 120,
    OP_PTR_CAST_TO_GENERIC = 121,
    OP_GENERIC_CAST_TO_PTR = 122,
    OP_BITCAST = 124,
    OP_I_ADD = 128,
    OP_SELECT = 169,
    OP_CONTROL_BARRIER = 224,
    OP_ATOMIC_STORE = 228,
    OP_ATOMIC_EXCHANGE = 229,
    OP_ATOMIC_XOR = 242,
    OP_PHI = 245,
    OP_LABEL = 248,
    OP_RETURN = 253,
    OP_GROUP_ASYNC_COPY = 259,
    OP_ATOMIC_FLOAT_MIN = 5614,
    OP_ATOMIC_FLOAT_MAX = 5615,
    OP_ATOMIC_FLOAT_ADD = 6035,
};
enum {
    CAPABILITY_LINKAGE = 5,
    CAPABILITY_FLOAT64 = 10,
    CAPABILITY_GROUPS = 18,
    CAPABILITY_FUNCTION_POINTERS = 5603,
    CAPABILITY_INDIRECT_REFERENCES = 5604
};
enum { ADDRESSING_PHYSICAL64 = 2, MEMORY_MODEL_OPENCL = 2, EXECUTION_MODEL_KERNEL = 6 };
enum {
    MODE_LOCAL_SIZE = 17,
    MODE_LOCAL_SIZE_HINT = 18,
    MODE_VECTOR_TYPE_HINT = 30,
    MODE_SUBGROUP_SIZE = 35
};
enum {
    DECORATION_SPEC_ID = 1,
    DECORATION_PACKED = 10,
    DECORATION_BUILT_IN = 11,
    DECORATION_PARAMETER_ATTRIBUTE = 38,
    DECORATION_LINKAGE = 41,
    DECORATION_REFERENCED_INDIRECTLY = 5602
};
enum { LINKAGE_EXPORT = 0 };
enum { ATTRIBUTE_NO_WRITE = 6, ATTRIBUTE_NO_READ_WRITE = 7 };
enum { STORAGE_WORKGROUP = 4, STORAGE_GLOBAL = 5, STORAGE_FUNCTION = 7 };
/* Of the OpenCL.std instruction set. */
enum {
    STD_VSTOREN = 172,
    STD_VSTORE_HALF = 175,
    STD_VSTORE_HALFN_R = 178,
    STD_VSTOREA_HALFN = 180,
    STD_VSTOREA_HALFN_R = 181,
    STD_PRINTF = 184,
};

typedef const uint32_t *Instruction;

typedef struct {
    Instruction definition; /* of a pointer's or a function's type, a constant or a function */
    uint32_t size, alignment;
    uint32_t spec_id;
    uint32_t built_in;  /* which one a variable is, or 0 */
    uint32_t cast_from; /* the pointer that this one is a cast of, or 0 */
    bool has_spec_id, is_packed, is_read_only, is_written;
    bool holds_written; /* of a variable: a pointer that is loaded from it is written through */
} Id;

typedef struct {
    Instruction first, end;
    Id *ids; /* ids[0] absorbs the numbers that are out of range */
    uint32_t bound;
} Reader;

static inline uint32_t opcode(Instruction instruction) {
    return instruction[0] & 0xffff;
}

static inline uint32_t length(Instruction instruction) {
    return instruction[0] >> 16;
}

static inline uint32_t word(Instruction instruction, uint32_t index) {
    return index < length(instruction) ? instruction[index] : 0;
}

static inline Id *id_at(const Reader *reader, Instruction instruction, uint32_t index) {
    uint32_t number = word(instruction, index);
    return &reader->ids[number < reader->bound ? number : 0];
}

#define FOR_EACH_INSTRUCTION(name, reader)                                                         \
    for (Instruction name = (reader)->first; name < (reader)->end; name += length(name))

/* The function that operand `index` names, or NULL if the module lacks it. */
static inline Instruction function_at(const Reader *reader, Instruction at, uint32_t index) {
    Instruction definition = id_at(reader, at, index)->definition;
    return definition && opcode(definition) == OP_FUNCTION ? definition : NULL;
}

/* The parameter after a function's header or after another parameter, or NULL. */
static inline Instruction next_parameter(const Reader *reader, Instruction at) {
    for (at += length(at); at < reader->end; at += length(at)) {
        enum { OP_LINE = 8, OP_NO_LINE = 317 };
        if (opcode(at) != OP_LINE && opcode(at) != OP_NO_LINE)
            return opcode(at) == OP_FUNCTION_PARAMETER ? at : NULL;
    }
    return NULL;
}

/* Writes the module with its kernel as a GroupFunction, or nothing if that needs a runtime. */
void spirv_write_group_function(const Reader *reader, Buffer *signatures, Buffer *out);

#endif
