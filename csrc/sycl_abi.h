/* Calling SYCL's C++ library from C, by the Itanium ABI and libstdc++'s layouts.
 *
 * On x86-64 a member function takes its object as the first argument, after the address of the
 * result if that is a class. So one signature of five words serves every function that we call. */
#ifndef DNNL_LZ_SYCL_ABI_H
#define DNNL_LZ_SYCL_ABI_H

#include <setjmp.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unwind.h>

typedef struct lz_counts lz_counts;
struct lz_counts {
    const struct {
        void *destructors[2];
        void (*drop_object)(lz_counts *), (*drop_counts)(lz_counts *);
    } *methods;
    atomic_int strong, weak;
};

/* A std::shared_ptr, which is all that a SYCL event, queue or context is. A device may lack
 * `counts`. */
typedef struct {
    void *object;
    lz_counts *counts;
} lz_shared;

/* A std::vector of those. */
typedef struct {
    lz_shared *begin, *end, *capacity;
} lz_vector;

static inline lz_shared lz_retain(const lz_shared *shared) {
    ++shared->counts->strong;
    return *shared;
}

static inline void lz_release(lz_shared *shared) {
    lz_counts *counts = shared->counts;
    if (!counts || --counts->strong)
        return;
    counts->methods->drop_object(counts);
    if (!--counts->weak)
        counts->methods->drop_counts(counts);
}

typedef uintptr_t (*lz_function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

/* The call in progress. Nothing that we call comes back here, so one for each thread is enough. */
static _Thread_local struct {
    sigjmp_buf start;
    struct _Unwind_Exception *exception;
} lz_call;

#if defined(__x86_64__) && defined(__GCC_HAVE_DWARF2_CFI_ASM)
#define LZ_CAN_CALL_SYCL 1
/* Gives the enclosing function a handler of exceptions, named by a 32-bit relative address. */
#define LZ_CATCH_WITH(handler) __asm__ volatile(".cfi_personality 0x1b, " #handler)
#else
#define LZ_CAN_CALL_SYCL 0
#define LZ_CATCH_WITH(handler)
#endif

/* Claims any exception, which would otherwise end the process. When the unwinder returns for the
 * second time, the destructors of all inner frames have run. */
__attribute__((used)) static _Unwind_Reason_Code lz_catch(int version, _Unwind_Action actions,
                                                          _Unwind_Exception_Class kind,
                                                          struct _Unwind_Exception *exception,
                                                          struct _Unwind_Context *context) {
    if (actions & _UA_SEARCH_PHASE)
        return _URC_HANDLER_FOUND;
    if (!(actions & _UA_HANDLER_FRAME))
        return _URC_CONTINUE_UNWIND;
    lz_call.exception = exception;
    siglongjmp(lz_call.start, 1);
}

/* Calls `function`, and returns null, or the exception that it threw. */
__attribute__((noinline)) static struct _Unwind_Exception *
lz_try(lz_function function, const uintptr_t *words, uintptr_t *result) {
    LZ_CATCH_WITH(lz_catch);
    if (sigsetjmp(lz_call.start, 0))
        return lz_call.exception;
    *result = function(words[0], words[1], words[2], words[3], words[4]);
    return 0;
}

#endif
