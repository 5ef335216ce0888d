"""Comparing a compiled function with the same one in float64."""

import copy

from tests.torch.support import TOLERANCE, assert_close, lzt, nn, random, torch, typical

leaves = torch.utils._pytree.tree_leaves


def compiled(function, **options):
    return torch.compile(function, backend="dnnl_lz", fullgraph=True, **options)


def in_float64(x):
    if isinstance(x, nn.Module):
        return copy.deepcopy(x).double()
    if isinstance(x, torch.Tensor) and x.is_floating_point():
        return x.detach().double().requires_grad_(x.requires_grad)
    return x.clone() if isinstance(x, torch.Tensor) else x


def left(report):
    """The names of the operators that PyTorch ran."""
    assert report.graphs
    return {x.operator.removeprefix("aten.").partition(".")[0] for x in report.left}


def primitives(report):
    return [name for graph in report.graphs for name in graph.primitives]


def assert_all_close(actual, expected, tolerance=TOLERANCE[torch.float32]):
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        if theirs.is_floating_point():
            assert_close(ours, theirs, tolerance)
        else:
            torch.testing.assert_close(ours, theirs)


def _learnt(function, inputs):
    parameters = function.parameters() if isinstance(function, nn.Module) else ()
    return [x for x in (*inputs, *parameters) if getattr(x, "requires_grad", False)]


def compare(function, *inputs, stays=(), tolerance=TOLERANCE[torch.float32], run=None):
    """Checks the results, the gradients if there are any, and that only `stays` are left.

    `run` is the function compiled, if it already is. It returns the report.
    """
    reference, exact = in_float64(function), [in_float64(x) for x in inputs]
    expected = leaves(reference(*exact))
    with lzt.compile_report() as report:
        results = leaves((compiled(function) if run is None else run)(*inputs))
        assert_all_close(results, expected, tolerance)
        pairs = [(x, y) for x, y in zip(results, expected, strict=True) if y.requires_grad]
        if pairs:
            ours, theirs = zip(*pairs, strict=True)
            seeds = [random(*x.shape, dtype=x.dtype) for x in ours]
            found = torch.autograd.grad(ours, _learnt(function, inputs), seeds, allow_unused=True)
            wanted = torch.autograd.grad(
                theirs, _learnt(reference, exact), [x.double() for x in seeds], allow_unused=True
            )
            # Some, such as that of a bias before a norm, are only what is left of larger terms.
            floor = max(typical(x) for x in wanted if x is not None) / 16
            for mine, other in zip(found, wanted, strict=True):
                scale = None if other is None else max(typical(other), floor)
                assert_close(mine, other, tolerance, scale)
    if isinstance(function, nn.Module):
        assert_all_close(list(function.buffers()), list(reference.buffers()), tolerance)
    assert left(report) == set(stays), str(report)
    return report


def learning(*shape, **options):
    """Random values that need a gradient."""
    return random(*shape, **options).requires_grad_()
