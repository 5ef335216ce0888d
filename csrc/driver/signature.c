#include "signature.h"

#include <string.h>

ze_result_t signature_begin(Buffer *signatures, const char *name, size_t length, Signature **out) {
    REQUIRE(length > 0 && length < MAX_KERNEL_NAME, MODULE_BUILD_FAILURE,
            "a kernel's name has %zu characters; it needs 1 to %d", length, MAX_KERNEL_NAME - 1);
    Signature *signature = buffer_extend(signatures, sizeof *signature);
    if (!signature)
        return OUT_OF_MEMORY();
    memset(signature, 0, sizeof *signature);
    memcpy(signature->name, name, length);
    *out = signature;
    return ZE_RESULT_SUCCESS;
}

ze_result_t signature_add(Signature *signature, ArgumentKind kind, uint64_t size,
                          uint64_t alignment, bool is_written) {
    REQUIRE(size > 0 && is_power_of_two(alignment), MODULE_BUILD_FAILURE,
            "argument %u of kernel %.200s has a type that the driver cannot pass",
            signature->argument_count, signature->name);
    size_t offset = align_up(signature->block_size, alignment);
    REQUIRE(signature->argument_count < MAX_ARGUMENTS && size <= MAX_ARGUMENT_BYTES &&
                alignment <= MAX_ARGUMENT_BYTES && offset + size <= MAX_ARGUMENT_BYTES,
            MODULE_BUILD_FAILURE, "kernel %.200s exceeds the limit of %d arguments in %d bytes",
            signature->name, MAX_ARGUMENTS, MAX_ARGUMENT_BYTES);
    signature->arguments[signature->argument_count++] = (Argument){
        .offset = (uint16_t)offset, .size = (uint16_t)size, .kind = kind, .is_written = is_written};
    signature->block_size = (uint32_t)(offset + size);
    signature->block_alignment = MAX(signature->block_alignment, (uint32_t)alignment);
    signature->local_count += kind == ARGUMENT_LOCAL;
    return ZE_RESULT_SUCCESS;
}

static void print_size(const char *name, const uint32_t size[3], Buffer *text) {
    if (size[0])
        buffer_printf(text, "%s(%u,%u,%u) ", name, size[0], size[1], size[2]);
}

/* SPIR-V's code has the type in its low half and the count of components in its high half. */
static void print_vector_type(uint32_t code, Buffer *text) {
    static const char *const types[] = {"char", "short", "int", "long", "half", "float", "double"};
    uint32_t type = code & 0xffff, count = code >> 16;
    if (type < COUNT_OF(types) && count > 1)
        buffer_printf(text, "vec_type_hint(%s%u) ", types[type], count);
    else if (type < COUNT_OF(types))
        buffer_printf(text, "vec_type_hint(%s) ", types[type]);
}

void signature_print_attributes(const Signature *signature, Buffer *text) {
    print_size("reqd_work_group_size", signature->required_group_size, text);
    print_size("work_group_size_hint", signature->group_size_hint, text);
    if (signature->vector_type_hint)
        print_vector_type(signature->vector_type_hint - 1, text);
    if (signature->required_sub_group_size)
        buffer_printf(text, "intel_reqd_sub_group_size(%u) ", signature->required_sub_group_size);
    if (text->size)
        text->data[--text->size] = '\0';
}
