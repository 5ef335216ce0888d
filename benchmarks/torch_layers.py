"""What a call of a dnnl_lz.torch layer costs beside PyTorch's, by the size of its input.

    python -m benchmarks.torch_layers [--device cuda] [--dtype bfloat16] [--kib 4 1024] [LAYER ...]

A time is the wall time of a batch of calls, until the device has finished, divided by their number.
At the smallest size that is the host's time; where the two sides meet, the kernels start to pay.
"converted" is the layer as `convert` leaves it, which hands small inputs to PyTorch.
"""

import argparse
import copy
import statistics
import time

import torch
from torch import nn

import dnnl_lz as lz
import dnnl_lz.torch
from dnnl_lz.bench.report import align

CHANNELS = 64
ROW = 512
BATCH_SECONDS = 0.001
ROUNDS = 15
IMAGE_LAYERS = {
    "ReLU": nn.ReLU(),
    "Hardswish": nn.Hardswish(),
    "SiLU": nn.SiLU(),
    "GELU": nn.GELU(),
    "PReLU": nn.PReLU(CHANNELS),
    "BatchNorm": nn.BatchNorm2d(CHANNELS),
    "BatchNorm+ReLU": nn.Sequential(nn.BatchNorm2d(CHANNELS), nn.ReLU(inplace=True)),
    "MaxPool": nn.MaxPool2d(3, 2, 1),
    "AvgPool": nn.AvgPool2d(2),
    "GlobalAvgPool": nn.AdaptiveAvgPool2d(1),
    "LRN": nn.LocalResponseNorm(5),
    "GroupNorm": nn.GroupNorm(8, CHANNELS),
    "ChannelShuffle": nn.ChannelShuffle(4),
    "Upsample": nn.Upsample(scale_factor=2),
}
ROW_LAYERS = {"Softmax": nn.Softmax(-1), "LayerNorm": nn.LayerNorm(ROW), "RMSNorm": nn.RMSNorm(ROW)}
LAYERS = {**IMAGE_LAYERS, **ROW_LAYERS}


def shape_for(name, elements):
    if name in ROW_LAYERS:
        return max(elements // ROW, 1), ROW
    side = 32 if elements >= CHANNELS * 32**2 else 4
    return max(elements // (CHANNELS * side**2), 1), CHANNELS, side, side


def seconds_per_call(call, count, device):
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    started = time.perf_counter()
    for _ in range(count):
        call()
    synchronize(device)
    return (time.perf_counter() - started) / count


def make_call(layer, source, training):
    if not training:
        return lambda: layer(source)
    inputs, gradient = [source, *layer.parameters()], torch.randn_like(layer(source))
    return lambda: torch.autograd.grad(layer(source), inputs, gradient)


def microseconds(layers, source, training):
    """The median round of each layer. They take turns, so that noise hits all alike."""
    with torch.set_grad_enabled(training):
        calls = [make_call(layer.train(training), source, training) for layer in layers]
        for call in calls:
            call()
        count = max(int(BATCH_SECONDS / seconds_per_call(calls[1], 3, source.device)), 3)
        rounds = [[seconds_per_call(c, count, source.device) for c in calls] for _ in range(ROUNDS)]
    return [f"{statistics.median(times) * 1e6:.1f}" for times in zip(*rounds, strict=True)]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("layers", nargs="*", metavar="LAYER", help=f"of {', '.join(LAYERS)}")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--kib", type=int, nargs="+", default=[4, 1024, 8192, 32768])
    args = parser.parse_args()
    if unknown := set(args.layers) - set(LAYERS):
        parser.error(f"unknown layers: {', '.join(sorted(unknown))}")
    return args


def main():
    args = parse_arguments()
    dtype, sides = getattr(torch, args.dtype), ["PyTorch", "dnnl_lz", "converted"]
    rows = [["layer", "KiB", *sides, *[f"{side} + backward" for side in sides]]]
    for name in args.layers or LAYERS:
        plain = LAYERS[name].to(args.device, dtype)
        ours = [lz.torch.convert(copy.deepcopy(plain), force=force) for force in (True, False)]
        for kib in args.kib:
            shape = shape_for(name, kib * 1024 // dtype.itemsize)
            source = torch.randn(shape, dtype=dtype, device=args.device)
            if args.channels_last and source.ndim == 4:
                source = source.contiguous(memory_format=torch.channels_last)
            source.requires_grad_()
            forward, both = (microseconds([plain, *ours], source, t) for t in (False, True))
            rows.append([name, str(kib), *forward, *both])
    print(f"Microseconds a call on {lz.torch.engine_for(args.device).device.name}, {args.dtype}")
    print(*align(rows), sep="\n")


if __name__ == "__main__":
    main()
