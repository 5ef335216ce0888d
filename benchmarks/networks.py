"""Time whole networks from their ONNX files, beside ONNX Runtime and eager PyTorch.

    python -m benchmarks.networks [NAME...] [--device gpu] [--dtype f16] [--json FILE]

The weights are random. Each library has a process to itself, so that none runs beside another's
idle threads. "first" is the time from opening the file to the first result, after the imports and
with the kernels in the disk cache. "peak" is the process's resident memory, or on a GPU what the
library has allocated there. There our inputs and outputs stay on the device, as PyTorch's do.
"""

import argparse
import importlib
import json
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

NAMES = (
    *("resnet50", "efficientnet-b0", "convnext-t", "vit-b", "bert-base", "whisper-tiny"),
    *("gpt2", "gpt2-step", "llama-step"),
)
# Of the largest value of the first output.
TOLERANCES = {"f32": 1e-3, "f16": 1e-1}
FEWEST_RUNS = 5


def prepare(name, folder, dtype, batches):
    """Writes the module, its ONNX file and the feeds of each batch, unless they are there."""
    missing = [batch for batch in batches if not (folder / f"{batch}.npz").exists()]
    if not missing:
        return
    import torch

    from . import architectures

    network, dtype = architectures.make(name), {"f32": torch.float32, "f16": torch.float16}[dtype]
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "module.pt").exists():
        architectures.export(network, folder / "model.onnx", dtype=dtype)
        torch.save(network.module, folder / "module.pt")
    for batch in missing:
        feeds = network.feeds(batch).items()
        arrays = {key: (x.to(dtype) if x.is_floating_point() else x).numpy() for key, x in feeds}
        np.savez(folder / f"{batch}.npz", **arrays)


# Each of these imports its library, and then yields a function that runs the network and waits, the
# first output of that, and the peak of its bytes on a GPU.


def dnnl_lz(folder, feeds, device):
    import dnnl_lz as lz
    import dnnl_lz.onnx

    yield
    engine, on_device = lz.Engine(device), device != "cpu"
    model = lz.onnx.load(folder / "model.onnx", engine)
    if on_device:
        feeds = {name: engine.from_numpy(x) for name, x in feeds.items()}

    def run():
        outputs = model.run(None, feeds, on_device=on_device)
        engine.synchronize()
        return outputs

    yield run, lambda outputs: np.asarray(outputs[0]), lambda: engine.pool.statistics().peak


def onnxruntime(folder, feeds, device):
    import onnxruntime

    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise ModuleNotFoundError(f"ONNX Runtime has no {provider}")
    yield
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=[provider])
    yield lambda: session.run(None, feeds), lambda outputs: outputs[0], lambda: None


def pytorch(folder, feeds, device):
    import torch

    for name in torch.serialization.get_unsafe_globals_in_checkpoint(folder / "module.pt"):
        importlib.import_module(name.rpartition(".")[0])
    yield
    device = device.replace("gpu", "cuda")
    module = torch.load(folder / "module.pt", device, weights_only=False)
    inputs = [torch.from_numpy(x).to(device) for x in feeds.values()]
    if inputs[0].ndim == 4:
        module.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]

    @torch.inference_mode()
    def run():
        outputs = module(*inputs)
        if device != "cpu":
            torch.cuda.synchronize(device)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    yield run, lambda output: output.cpu().numpy(), lambda: torch.cuda.max_memory_allocated(device)


LIBRARIES = {"dnnl_lz": dnnl_lz, "ONNX Runtime": onnxruntime, "PyTorch": pytorch}


def measure(library, folder, batch, device, seconds):
    """The figures of one library, and its first output. With no `seconds` it only runs once."""
    stages = LIBRARIES[library](folder, dict(np.load(folder / f"{batch}.npz")), device)
    next(stages)
    start = time.perf_counter()
    run, first_of, device_peak = next(stages)
    output = first_of(run())
    first, times = time.perf_counter() - start, []
    while seconds and (len(times) < FEWEST_RUNS or sum(times) < seconds):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) << 10 if device == "cpu" else device_peak()
    return {"seconds": statistics.median(times or [first]), "first": first, "peak": peak}, output


def apart(function, *arguments):
    """Calls `function` in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(name, folder, batch, args):
    """Prints a line for each library that is installed, and returns their figures."""
    apart(measure, "dnnl_lz", folder, batch, args.device, 0)
    results, ours = {}, None
    for library in LIBRARIES:
        try:
            figures, output = apart(measure, library, folder, batch, args.device, args.seconds)
        except ModuleNotFoundError as error:
            print(f"{name:<16}{batch:>6}  {library:<13}{error}")
            continue
        output = output.astype(np.float32)
        ours = output if ours is None else ours
        figures["difference"] = float(np.abs(ours - output).max() / np.abs(output).max())
        results[library] = figures
        peak = "" if figures["peak"] is None else figures["peak"] >> 20
        ratio = figures["seconds"] / results["dnnl_lz"]["seconds"]
        print(
            f"{name:<16}{batch:>6}  {library:<13}{1e3 * figures['seconds']:>10.2f}{ratio:>9.2f}x"
            f"{figures['first']:>9.2f}{peak:>10}{figures['difference']:>12.1e}",
            flush=True,
        )
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(NAMES)}")
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    parser.add_argument("--dtype", choices=TOLERANCES, help="default: f32, and f16 on a GPU")
    parser.add_argument("--batch", type=int, nargs="+", help="default: 1 and 8, or 64 on a GPU")
    parser.add_argument("--seconds", type=float, default=2.0, help="to time each case for")
    parser.add_argument("--folder", type=Path, help="keeps the exported networks for the next run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="saves the figures")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no network {min(unknown)!r}; the names are {', '.join(NAMES)}")
    dtype = args.dtype or ("f32" if args.device == "cpu" else "f16")
    batches, cases = args.batch or [1, 8 if args.device == "cpu" else 64], []

    print(
        "network          batch  library              ms  over ours  first s  peak MiB  difference"
    )
    for name in args.names or NAMES:
        with tempfile.TemporaryDirectory() as temporary:
            folder = (args.folder or Path(temporary)) / f"{name}-{dtype}"
            apart(prepare, name, folder, dtype, batches)
            for batch in batches:
                case = {"network": name, "batch": batch, "dtype": dtype, "device": args.device}
                cases.append({**case, "libraries": compare(name, folder, batch, args)})
                if args.json:
                    args.json.write_text(json.dumps(cases, indent=1) + "\n")

    ratios = []
    for case in cases:
        ours, *peers = (figures["seconds"] for figures in case["libraries"].values())
        ratios.append(min(peers) / ours)
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    print(f"\nAgainst the faster peer: {mean:.2f}x as a geometric mean, and {worst:.2f}x at worst.")
    differences = [
        figures["difference"] for case in cases for figures in case["libraries"].values()
    ]
    if not all(difference <= TOLERANCES[dtype] for difference in differences):
        raise SystemExit("The libraries' outputs differ.")


if __name__ == "__main__":
    main()
