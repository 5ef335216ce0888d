# The C declarations of csrc/binding.h. setup.py derives the included files from csrc/level_zero/.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

include "level_zero_types.pxi"

cdef extern from "binding.h" nogil:
    enum:
        LZ_FUNCTION_COUNT

    ctypedef struct lz_call_hook:
        ze_result_t (*before)(uint32_t function) noexcept nogil
        ze_result_t (*after)(uint32_t function, uint64_t start_ns, ze_result_t) noexcept nogil

    ctypedef struct lz_process:
        const lz_call_hook *hook
        int forked

    ctypedef struct lz_api:
        lz_process *process
        ze_driver_handle_t driver

    ctypedef struct lz_status:
        const lz_api *api
        ze_result_t result
        uint32_t function

    uint64_t lz_now_ns()
    const char *lz_function_name(uint32_t function)
    void lz_bind(lz_api *api, void *library, lz_process *process)
    void lz_prepare_exit(lz_process *process)

include "level_zero_functions.pxi"
