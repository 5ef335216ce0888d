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


def small_convolutions():
    """Each direction of a strided, a depthwise, a grouped, a transposed and a 1-D convolution."""
    patterns = ["resnet-3x3s2-128*x56", "convnext*-96", "resnext*-128", "unet-up*-64", "whisper*s2"]
    return [
        *small_cases(suite="convolution", patterns=patterns, layouts=["nhwc"]),
        *small_cases(suite="convolution", patterns=["resnet-1x1-256-fused"], layouts=["nhwc"]),
        *small_cases(suite="convolution", patterns=["resnet-7x7*forward"], layouts=["nchw"]),
        *small_cases(suite="convolution", patterns=patterns[:3], types=["int8"]),
    ]


def small_attention():
    """Both passes of a masked and of a causal layer, and decoding."""
    return small_cases(suite="attention", patterns=["bert", "llama", "decode"])


def small_networks():
    """Each kind of recurrent network, both ways."""
    listed = small_cases(suite="recurrent", patterns=["x256-"])
    return [replace(case, operation=replace(case.operation, units=19)) for case in listed]


def _small_shape(case):
    if case.operation.family == "attention":
        return (2, 8, min(case.shape[2], 19), 19, 24)
    if case.operation.family == "convolution":
        return (2, case.shape[1], 9, 7)[: len(case.shape)]
    if case.operation.family == "rnn":
        return (7, 3, 11)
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
