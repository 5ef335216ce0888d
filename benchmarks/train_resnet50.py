"""Time a training step of torchvision's ResNet-50 on CUDA: eager, converted and compiled.

    python -m benchmarks.train_resnet50 [--json FILE] [--profile]

Each variant has a process of its own with empty caches of compiled code. They take their first
step side by side, since compiling takes long; after that only one of them runs at a time.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import torchvision

LAYOUTS = {"nchw": torch.contiguous_format, "channels_last": torch.channels_last}
VARIANTS = ("eager", "dnnl_lz", "compile")
CACHES = ("DNNL_LZ_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
WARM_UP_STEPS = 3
STEPS_A_ROUND = 5
KERNELS_SHOWN = 25


class Trainer:
    """SGD with momentum on random images, under bfloat16 autocast."""

    def __init__(self, layout, batch):
        torch.manual_seed(0)
        self.model = torchvision.models.resnet50().to("cuda", memory_format=LAYOUTS[layout])
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        images = torch.randn(batch, 3, 224, 224, device="cuda")
        self.images = images.contiguous(memory_format=LAYOUTS[layout])
        self.labels = torch.randint(1000, (batch,), device="cuda")

    def step(self):
        self.optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def first_step(self, variant):
        start = time.perf_counter()
        if variant == "dnnl_lz":
            import dnnl_lz.torch

            dnnl_lz.torch.convert(self.model)
        elif variant == "compile":
            self.model.compile()
        loss = self.step().item()
        seconds = time.perf_counter() - start
        torch.cuda.empty_cache()
        return {"first_step_s": seconds, "first_loss": loss}

    def steps(self, count):
        """Milliseconds a step. The first step lets the host get ahead, as in a real loop."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.step()
        start.record()
        for _ in range(count):
            self.step()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / count

    def measure(self, rounds):
        self.steps(WARM_UP_STEPS)
        torch.cuda.reset_peak_memory_stats()
        times = [self.steps(STEPS_A_ROUND) for _ in range(rounds)]
        start = time.perf_counter()
        self.step()
        host_ms = (time.perf_counter() - start) * 1e3
        return {
            "step_ms": statistics.median(times),
            "rounds_ms": times,
            "host_ms": host_ms,
            "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
        }

    def profile(self):
        """Milliseconds in each of the step's longest kernels."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.step().item()
        times = Counter()
        for event in profile.key_averages():
            times[event.key[:100]] += event.self_device_time_total / 1e3
        return dict(times.most_common(KERNELS_SHOWN))


def work(variant, layout, args, connection):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({name: str(Path(folder, name)) for name in CACHES})
        trainer = Trainer(layout, args.batch)
        connection.send(trainer.first_step(variant))
        connection.recv()
        result = trainer.measure(args.rounds)
        if args.profile:
            result["kernels_ms"] = trainer.profile()
        connection.send({**result, "device": torch.cuda.get_device_name()})


def start(variant, layout, args):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(variant, layout, args, theirs))
    process.start()
    theirs.close()
    return process, ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5, help=f"of {STEPS_A_ROUND} steps each")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--profile", action="store_true", help="add kernel times to the JSON")
    parser.add_argument("--json", type=Path, help="where to save the results")
    args = parser.parse_args()

    cases = [(variant, layout) for variant in args.variants for layout in LAYOUTS]
    workers = [start(*case, args) for case in cases]
    rows = [connection.recv() for _, connection in workers]
    print(f"{'variant':<8} {'layout':<14} {'step ms':>8} {'first step s':>13} {'peak GiB':>9}")
    for (variant, layout), row, (process, connection) in zip(cases, rows, workers, strict=True):
        connection.send(None)
        row.update(connection.recv(), variant=variant, layout=layout)
        process.join()
        figures = f"{row['step_ms']:8.1f} {row['first_step_s']:13.1f} {row['peak_gib']:9.1f}"
        print(f"{variant:<8} {layout:<14} {figures}", flush=True)
        if args.json:
            results = {"torch": torch.__version__, "batch": args.batch, "rows": rows}
            args.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
