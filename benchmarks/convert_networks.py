"""Time whole networks after `convert`, beside eager PyTorch.

    python -m benchmarks.convert_networks [NAME...] [--device cuda] [--modes inference training]

The weights are random. The two models take turns in one process, so that noise hits both alike.
With --together every network and mode has such a process. They all get ready at once, which takes
the memory of all, and are then timed one after another.
"""

import argparse
import contextlib
import copy
import functools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from .compile_networks import TOLERANCES, inference, training
from .networks import NAMES

MODES = {"inference": inference, "training": training}
FEWEST_ROUNDS = 5
# From the third on, both passes of a converted layer are replayed.
WARM_UP_RUNS = 3

# This process's two runs for each batch size.
prepared = {}


def first_output(model, *inputs):
    outputs = model(*inputs)
    return outputs[0] if isinstance(outputs, tuple) else outputs


def prepare(name, mode, args):
    import torch

    import dnnl_lz.torch

    from . import architectures

    if args.together and args.device != "cpu":
        torch.set_num_threads(1)
    network, dtype = architectures.make(name), getattr(torch, args.dtype)
    for batch in args.batch:
        eager = copy.deepcopy(network.module.to(args.device))
        inputs = [x.to(args.device) for x in network.feeds(batch).values()]
        if args.channels_last and inputs[0].ndim == 4:
            eager.to(memory_format=torch.channels_last)
            inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
        prepared[batch], results = [], []
        for model in (eager, dnnl_lz.torch.convert(copy.deepcopy(eager))):
            step = MODES[mode](torch, model, inputs, dtype)
            prepared[batch].append(functools.partial(step, functools.partial(first_output, model)))
            torch.manual_seed(0)
            results.append([prepared[batch][-1]().float() for _ in range(WARM_UP_RUNS)][-1])
        theirs, ours = results
        if not (theirs - ours).abs().max() <= TOLERANCES[args.dtype] * theirs.abs().max():
            raise RuntimeError(f"The results of {name} differ in {mode} at batch {batch}.")


def measure(batch, args):
    """The medians of each model's seconds, and of the rounds' ratios, which a drift spares."""
    import torch

    wait, rounds = torch.get_device_module(args.device).synchronize, []
    wait()
    while len(rounds) < FEWEST_ROUNDS or sum(map(sum, rounds)) < args.seconds:
        rounds.append([])
        for run in prepared[batch]:
            start = time.perf_counter()
            run()
            wait()
            rounds[-1].append(time.perf_counter() - start)
    rows = [(theirs, ours, theirs / ours) for theirs, ours in rounds]
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def compare(cases, args):
    """Prints a line for each of `cases` and batch size, and yields its mode and speed."""
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {case: stack.enter_context(ProcessPoolExecutor(1, spawn)) for case in cases}
        for ready in [workers[case].submit(prepare, *case, args) for case in cases]:
            ready.result()
        for (name, mode), worker in workers.items():
            for batch in args.batch:
                theirs, ours, speed = worker.submit(measure, batch, args).result()
                times = f"{1e3 * theirs:>10.2f}{1e3 * ours:>14.2f}{speed:>7.2f}x"
                print(f"{name:<16}{mode:<10}{batch:>6}{times}", flush=True)
                yield mode, speed
        # Each takes a second or two to end.
        for worker in workers.values():
            worker.shutdown(wait=False)


def summarize(title, speeds):
    mean = statistics.geometric_mean(speeds)
    print(
        f"{title}: {mean:.2f}x as a geometric mean, from {min(speeds):.2f}x to {max(speeds):.2f}x"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(NAMES)}")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["inference"])
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--dtype", choices=TOLERANCES, help="default: float32; bfloat16 on a GPU")
    parser.add_argument("--batch", type=int, nargs="+", help="default: 1 and 8, or 64 on a GPU")
    parser.add_argument("--seconds", type=float, default=3.0, help="to time each case for")
    parser.add_argument("--together", action="store_true", help="prepare all cases at once")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no network {min(unknown)!r}; the names are {', '.join(NAMES)}")
    args.dtype = args.dtype or ("float32" if args.device == "cpu" else "bfloat16")
    args.batch = args.batch or [1, 8 if args.device == "cpu" else 64]
    cases = [(name, mode) for mode in args.modes for name in args.names or NAMES]
    print("network         mode       batch  eager ms  converted ms")
    groups = [cases] if args.together else [[case] for case in cases]
    results = [result for group in groups for result in compare(group, args)]
    for mode in args.modes:
        summarize(mode, [speed for own, speed in results if own == mode])
    if len(args.modes) > 1:
        summarize("both", [speed for _, speed in results])


if __name__ == "__main__":
    main()
