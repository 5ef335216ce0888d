"""Small cases and made-up runs for the benchmark's tests."""

from dataclasses import replace

from dnnl_lz.bench import cases
from dnnl_lz.bench.results import Result, Run


def small_cases(**choices):
    """One case of each name, type and layout, on a small shape with few even extents."""
    by_name = {(case.name, case.variant): case for case in cases.select("cpu", **choices)}
    return [replace(case, shape=_small_shape(case)) for case in by_name.values()]


def small_products():
    """One product of each name in f32, and a packed and a transposed one in int8."""
    return [
        *small_cases(suite="matrix"),
        *small_cases(suite="matrix", patterns=["llama", "-tt"], types=["int8"]),
    ]


def _small_shape(case):
    if case.flops:
        # Whole groups, and whole blocks of PyTorch's 4-bit weights.
        return (3, 256, 64) if case.operation.four_bits else (3, 21, 67, 35)[-len(case.shape) :]
    groups = getattr(case.operation, "groups", None)
    return (3, 3 * groups if groups else 19, 9, 7, 5)[: len(case.shape)]


def case_id(case):
    return f"{case.name}-{case.dtype}-{case.layout}"


def made_up_run(library, bandwidth, times, device_type="gpu"):
    """A run of 1 GB cases. `times` maps each label to its seconds, or to an error's text."""
    results = [
        Result(
            library, label, "f32 nchw", 10**9, **{"error" if isinstance(t, str) else "seconds": t}
        )
        for label, t in times.items()
    ]
    return Run(f"{library} 1.0", "A device", device_type, bandwidth, results=results)
