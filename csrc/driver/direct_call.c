#include "direct_call.h"

#include <string.h>

#include "team.h"

typedef struct {
    GroupFunction run_group;
    const Launch *launch;
    const char *block;
} Call;

static void run_groups(const void *argument, uint64_t begin, uint64_t end) {
    const Call *call = argument;
    const uint32_t *groups = call->launch->groups;
    uint64_t x = groups[0], y = groups[1];
    Group group = {{begin % x, begin / x % y, begin / x / y}, {x, y, groups[2]}};
    for (; begin < end; begin++) {
        call->run_group(call->block, &group);
        for (int axis = 0; axis < 3 && ++group.id[axis] == group.count[axis]; axis++)
            group.id[axis] = 0;
    }
}

/* The memory is on this thread's stack, as is a copy of the arguments that points to it. */
static void run_groups_with_local_memory(const void *argument, uint64_t begin, uint64_t end) {
    Call call = *(const Call *)argument;
    const Signature *signature = call.launch->function->signature;
    char memory[call.launch->local_size + LOCAL_ALIGNMENT * signature->local_count];
    _Alignas(void *) char block[MAX_ARGUMENT_BYTES];
    call.block = memcpy(block, call.block, signature->block_size);
    uintptr_t next = (uintptr_t)memory, size;
    for (uint32_t i = 0; i < signature->argument_count; i++) {
        char *slot = block + signature->arguments[i].offset;
        if (signature->arguments[i].kind != ARGUMENT_LOCAL)
            continue;
        next = align_up(next, LOCAL_ALIGNMENT);
        memcpy(&size, slot, sizeof size);
        memcpy(slot, &next, sizeof next);
        next += size;
    }
    run_groups(&call, begin, end);
}

ze_result_t call_directly(GroupFunction run_group, const Launch *launch, const char *block,
                          unsigned threads) {
    uint64_t count = (uint64_t)launch->groups[0] * launch->groups[1];
    REQUIRE(!__builtin_mul_overflow(count, launch->groups[2], &count), UNSUPPORTED_SIZE,
            "a launch has at most 2^64 - 1 work-groups");
    bool has_locals = launch->function->signature->local_count;
    parallel_for(count, threads, has_locals ? run_groups_with_local_memory : run_groups,
                 &(Call){run_group, launch, block});
    return ZE_RESULT_SUCCESS;
}
