"""Time whole networks under torch.compile(backend="dnnl_lz"), beside eager PyTorch and Inductor.

    python -m benchmarks.compile_networks [NAME...] [--device cuda] [--train] [--json FILE]

The weights are random, and images are channels-last. Each variant has a process to itself. "first"
is the time from torch.compile to the first result, after the imports and with empty caches unless
--warm is given. "peak" is the most memory that the timed runs had: on a GPU what PyTorch and
dnnl_lz have allocated, or for a CUDA graph reserved, and on a CPU what is resident.
"""

import argparse
import functools
import json
import os
import statistics
import tempfile
import time
import traceback
from pathlib import Path

from .networks import NAMES, apart

TRAINED = ("resnet50", "bert-base")
CACHES = ("DNNL_LZ_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
# The options of torch.compile, if it is used. A "graph" is replayed as a CUDA graph.
VARIANTS = {
    "dnnl_lz": {"backend": "dnnl_lz"},
    "dnnl_lz-frozen": {"backend": "dnnl_lz", "options": {"freeze": True}},
    "dnnl_lz-frozen-graph": {"backend": "dnnl_lz", "options": {"freeze": True}},
    # Only on request: what tracing alone costs any backend.
    "traced": {"backend": "aot_eager"},
    "eager": None,
    "eager-graph": None,
    "inductor": {},
    "reduce-overhead": {"mode": "reduce-overhead"},
}
# Of the largest value of the first result.
TOLERANCES = {"float32": 1e-2, "float16": 1e-1, "bfloat16": 2e-1}
WARM_UP_RUNS, RUNS_A_ROUND, FEWEST_ROUNDS = 3, 4, 3


def variants_for(args):
    if args.train:
        return ["dnnl_lz", "eager", "inductor"]
    if args.device == "cpu":
        return ["dnnl_lz", "dnnl_lz-frozen", "eager", "inductor"]
    return [name for name in VARIANTS if name not in ("inductor", "traced")]


def inference(torch, module, inputs, dtype):
    module.to(dtype)
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]

    @torch.no_grad()
    def run(forward):
        outputs = forward(*inputs)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    return run


def training(torch, module, inputs, dtype):
    """A step of SGD under autocast, with the model's own dropout."""
    optimizer = torch.optim.SGD(module.train().parameters(), lr=1e-3, momentum=0.9)

    def run(forward):
        optimizer.zero_grad()
        with torch.autocast(inputs[0].device.type, dtype, enabled=dtype != torch.float32):
            loss = forward(*inputs).float().square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run


def replayed(torch, run):
    """`run` as a CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


def measure(name, variant, batch, args, caches):
    """The figures of one variant, and its first result."""
    if not args.warm:
        os.environ.update({cache: str(caches / cache) for cache in CACHES})
    import torch
    import torch._inductor.compile_fx

    import dnnl_lz.torch._compile

    from . import architectures

    network, on_gpu = architectures.make(name), args.device != "cpu"
    module = network.module.to(args.device)
    inputs = [x.to(args.device) for x in network.feeds(batch).values()]
    if inputs[0].ndim == 4:
        module.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    step = (training if args.train else inference)(
        torch, module, inputs, getattr(torch, args.dtype)
    )
    wait = torch.cuda.synchronize if on_gpu else lambda: None

    start, options = time.perf_counter(), VARIANTS[variant]
    forward = module if options is None else torch.compile(module, **options)
    with dnnl_lz.torch.compile_report() as report:
        result = step(forward).float().cpu().numpy()
    first = time.perf_counter() - start

    run = functools.partial(step, forward)
    run = replayed(torch, run) if variant.endswith("graph") else run
    for _ in range(WARM_UP_RUNS):
        run()
    wait()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")
    rounds = []
    while len(rounds) < FEWEST_ROUNDS or sum(rounds) < args.seconds:
        start = time.perf_counter()
        for _ in range(RUNS_A_ROUND):
            run()
        wait()
        rounds.append(time.perf_counter() - start)

    if on_gpu:
        has_graph = variant.endswith(("graph", "overhead"))
        peak = torch.cuda.max_memory_reserved() if has_graph else torch.cuda.max_memory_allocated()
        if report.graphs:
            peak += dnnl_lz.torch.engine_for(args.device).pool.statistics().in_use
    else:
        status = Path("/proc/self/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) << 10
    seconds = statistics.median(rounds) / RUNS_A_ROUND
    return {"seconds": seconds, "first": first, "peak": peak, "left": len(report.left)}, result


def compare(name, batch, args):
    """Prints a line for each variant, and returns the figures of those that ran."""
    results, ours = {}, None
    for variant in args.variants:
        try:
            with tempfile.TemporaryDirectory() as caches:
                figures, result = apart(measure, name, variant, batch, args, Path(caches))
        except Exception:
            print(f"{name:<16}{batch:>6}  {variant:<21}failed", flush=True)
            traceback.print_exc()
            continue
        ours = ours or (figures["seconds"], result)
        figures["difference"] = float(abs(ours[1] - result).max() / abs(result).max())
        results[variant] = figures
        print(
            f"{name:<16}{batch:>6}  {variant:<21}{1e3 * figures['seconds']:>9.2f}"
            f"{figures['seconds'] / ours[0]:>10.2f}x{figures['first']:>9.2f}"
            f"{figures['peak'] >> 20:>10}{figures['left']:>6}{figures['difference']:>12.1e}",
            flush=True,
        )
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(NAMES)}")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--train", action="store_true", help=f"by default {' and '.join(TRAINED)}")
    parser.add_argument("--dtype", choices=TOLERANCES, help="default: float32; bfloat16 on a GPU")
    parser.add_argument("--batch", type=int, nargs="+", help="default: 1 and 8, or 64 on a GPU")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--seconds", type=float, default=2.0, help="to time each case for")
    parser.add_argument("--warm", action="store_true", help="use the usual caches of compiled code")
    parser.add_argument("--json", type=Path, metavar="FILE", help="saves the figures")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no network {min(unknown)!r}; the names are {', '.join(NAMES)}")
    args.dtype = args.dtype or ("float32" if args.device == "cpu" else "bfloat16")
    args.variants = args.variants or variants_for(args)
    large, cases = 8 if args.device == "cpu" else 64, []

    print(
        "network          batch  variant                     ms  over first  first s  peak MiB"
        "  left  difference"
    )
    for name in args.names or (TRAINED if args.train else NAMES):
        for batch in args.batch or ([large] if args.train else [1, large]):
            case = {key: vars(args)[key] for key in ("device", "dtype", "train", "warm")}
            variants = compare(name, batch, args)
            cases.append({"network": name, "batch": batch, **case, "variants": variants})
            if args.json:
                args.json.write_text(json.dumps(cases, indent=1) + "\n")

    if any(case["variants"].keys() != set(args.variants) for case in cases):
        raise SystemExit("Some variants have failed.")
    print()
    base, *others = args.variants
    for other in others:
        ratios = [c["variants"][other]["seconds"] / c["variants"][base]["seconds"] for c in cases]
        mean = statistics.geometric_mean(ratios)
        print(
            f"{base} against {other}: {mean:.2f}x as a geometric mean, {min(ratios):.2f}x at worst"
        )
    differences = [figures["difference"] for case in cases for figures in case["variants"].values()]
    if not all(difference <= TOLERANCES[args.dtype] for difference in differences):
        raise SystemExit("The variants' results differ.")


if __name__ == "__main__":
    main()
