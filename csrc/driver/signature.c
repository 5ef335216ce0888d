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
