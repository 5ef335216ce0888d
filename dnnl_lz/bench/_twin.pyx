"""The C twin of CommandList.append_launch: the same driver calls, with nothing around them."""

from libc.stdint cimport uint32_t, uint64_t

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._calls cimport new_references
from dnnl_lz.ze._command_list cimport CommandList
from dnnl_lz.ze._core cimport Handle, check, live, to_triple
from dnnl_lz.ze._module cimport Argument, Kernel


def time_launches(
    CommandList commands not None, Kernel kernel not None, groups, group_size, tuple args not None,
    int count,
):
    """Append one launch `count` times to a regular list, and return the seconds that took."""
    cdef uint32_t grid[3]
    cdef uint32_t size[3]
    cdef Py_ssize_t i
    if commands.timeline is not None or commands.in_order:
        raise ValueError("commands must be a regular list that is not in order")
    # This checks the launch, and makes the list hold all that it needs.
    commands.append_launch(kernel, groups, group_size, args)
    to_triple("groups", groups, 1, 1, grid)
    to_triple("group_size", group_size, 1, 1, size)
    storage, held = bytearray(kernel.arity * sizeof(Argument)), new_references()
    cdef Argument *arguments = <Argument *><char *>storage
    kernel.pack(args, arguments, held)
    cdef Handle recording = commands.open_handle(), launched = live(kernel)
    cdef const ze.lz_api *api = recording.api
    cdef ze.ze_group_count_t counts = ze.ze_group_count_t(grid[0], grid[1], grid[2])

    cdef uint64_t start = ze.lz_now_ns()
    for _ in range(count):
        check(ze.zeKernelSetGroupSize(api, launched.pointer, size[0], size[1], size[2]))
        for i in range(kernel.arity):
            check(ze.zeKernelSetArgumentValue(
                api, launched.pointer, i, arguments[i].size, arguments[i].value
            ))
        check(ze.zeCommandListAppendLaunchKernel(
            api, recording.pointer, launched.pointer, &counts, NULL, 0, NULL
        ))
    return (ze.lz_now_ns() - start) * 1e-9
