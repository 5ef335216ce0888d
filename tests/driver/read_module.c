/* Runs the driver's SPIR-V and PTX readers alone, which needs no device.
 *
 *   read_module FILE [chained]   prints the signatures on stderr, and prepared PTX on stdout
 *   read_module FILE direct OUT  also writes the SPIR-V with its kernel as a function
 *   read_module FILE fuzz        reads damaged copies, and prints how many were refused */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/signature.h"

#define FUZZ_ROUNDS 2000

static char code[1 << 24];
static FILE *rewritten;

static ze_result_t read_module(const char *bytes, size_t size, bool chained, Buffer *signatures,
                               Buffer *ptx) {
    if (code[0] != 3) { /* the first byte of SPIR-V */
        const uint32_t id = 12, value = 4000000000;
        const void *values[] = {&value};
        return ptx_prepare(bytes, size, &(ze_module_constants_t){1, &id, values}, chained,
                           signatures, ptx);
    }
    SpirvNeeds needs = {.wants_group_function = true};
    ze_result_t result = spirv_read(bytes, size, signatures, &needs);
    if (rewritten && needs.callable.size)
        fwrite(needs.callable.data, 1, needs.callable.size, rewritten);
    spirv_needs_free(&needs);
    return result;
}

static int fuzz(size_t whole_size) {
    int refusals = 0;
    for (int round = 0; round < FUZZ_ROUNDS; round++) {
        size_t size = round % 4 ? whole_size : 1 + (size_t)rand() % whole_size;
        char *copy = memcpy(malloc(size), code, size);
        for (int i = 0; i < round % 50; i++)
            copy[(size_t)rand() % size] = i % 2 ? (char)rand() : code[(size_t)rand() % size];
        Buffer signatures = {0}, ptx = {0};
        refusals += read_module(copy, size, true, &signatures, &ptx) != ZE_RESULT_SUCCESS;
        buffer_free(&signatures);
        buffer_free(&ptx);
        free(copy);
    }
    printf("%d of %d\n", refusals, FUZZ_ROUNDS);
    return 0;
}

static void print_signature(const Signature *signature) {
    static const char *const kinds[] = {"value", "pointer", "local", "map"};
    fprintf(stderr, "%s", signature->name);
    for (uint32_t i = 0; i < signature->argument_count; i++) {
        const Argument *argument = &signature->arguments[i];
        fprintf(stderr, " %s:%u@%u", kinds[argument->kind], argument->size, argument->offset);
    }
    fprintf(stderr, "\n");
}

int main(int count, char **arguments) {
    FILE *file = count > 1 ? fopen(arguments[1], "rb") : NULL;
    if (!file)
        return 2;
    size_t size = fread(code, 1, sizeof code, file);
    fclose(file);
    if (count > 2 && strcmp(arguments[2], "fuzz") == 0)
        return fuzz(size);
    rewritten = count > 3 ? fopen(arguments[3], "wb") : NULL;
    Buffer signatures = {0}, ptx = {0};
    bool is_read = read_module(code, size, count > 2, &signatures, &ptx) == ZE_RESULT_SUCCESS;
    for (size_t i = 0; is_read && i < signatures.size / sizeof(Signature); i++)
        print_signature((const Signature *)signatures.data + i);
    fputs(is_read ? "" : error_text(), stderr);
    fputs(ptx.data ? ptx.data : "", stdout);
    buffer_free(&signatures);
    buffer_free(&ptx);
    return !is_read;
}
