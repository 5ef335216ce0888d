"""Time whole networks after `convert`, beside eager PyTorch.

    python -m benchmarks.convert_networks [NAME...] [--device cuda] [--train] [--channels-last]

The weights are random. The two models take turns in one process, so that noise hits both alike.
"""

import argparse
import copy
import functools
import statistics
import time

import torch

import dnnl_lz.torch

from . import architectures
from .compile_networks import TOLERANCES, TRAINED, inference, training
from .networks import NAMES

FEWEST_ROUNDS = 5


def median_seconds(runs, args):
    wait, rounds = torch.get_device_module(args.device).synchronize, []
    while len(rounds) < FEWEST_ROUNDS or sum(map(sum, rounds)) < args.seconds:
        rounds.append([])
        for run in runs:
            start = time.perf_counter()
            run()
            wait()
            rounds[-1].append(time.perf_counter() - start)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def compare(name, batch, args):
    """Prints a line, and returns the speed against eager PyTorch."""
    network = architectures.make(name)
    eager = network.module.to(args.device)
    inputs = [x.to(args.device) for x in network.feeds(batch).values()]
    if args.channels_last and inputs[0].ndim == 4:
        eager.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    step, dtype = training if args.train else inference, getattr(torch, args.dtype)
    runs, results = [], []
    for model in (eager, dnnl_lz.torch.convert(copy.deepcopy(eager))):
        runs.append(functools.partial(step(torch, model, inputs, dtype), model))
        torch.manual_seed(0)
        results.append(runs[-1]().float())
    if not (results[0] - results[1]).abs().max() <= TOLERANCES[args.dtype] * results[0].abs().max():
        raise SystemExit(f"The results of {name} differ.")
    theirs, ours = median_seconds(runs, args)
    print(f"{name:<16}{batch:>6}{1e3 * theirs:>10.2f}{1e3 * ours:>14.2f}{theirs / ours:>7.2f}x")
    return theirs / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(NAMES)}")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--train", action="store_true", help=f"by default {' and '.join(TRAINED)}")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--dtype", choices=TOLERANCES, help="default: float32; bfloat16 on a GPU")
    parser.add_argument("--batch", type=int, nargs="+", help="default: 1 and 8, or 64 on a GPU")
    parser.add_argument("--seconds", type=float, default=3.0, help="to time each case for")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no network {min(unknown)!r}; the names are {', '.join(NAMES)}")
    args.dtype = args.dtype or ("float32" if args.device == "cpu" else "bfloat16")
    print("network          batch  eager ms  converted ms")
    speeds = [
        compare(name, batch, args)
        for name in args.names or (TRAINED if args.train else NAMES)
        for batch in args.batch or (1, 8 if args.device == "cpu" else 64)
    ]
    mean = statistics.geometric_mean(speeds)
    print(f"{mean:.2f}x as a geometric mean, {min(speeds):.2f}x at worst")


if __name__ == "__main__":
    main()
