"""Check dnnl_lz against PyTorch on every batch norm, pooling and residual sum of ResNet-50.

A photograph goes through the pretrained microsoft/resnet-50. Each of those layers' real input is
given to dnnl_lz, in both layouts, and the result is compared with the layer's own output.

    pip install torch transformers pillow scikit-image
    python examples/resnet50.py [PHOTOGRAPH]
"""

import argparse
import sys
from collections import defaultdict

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import ResNetForImageClassification
from transformers.models.resnet.modeling_resnet import ResNetBottleNeckLayer

import dnnl_lz as lz

MODEL = "microsoft/resnet-50"
LAYOUTS = ("nchw", "nhwc")
# The layers that the network has; finding any other number means that some went unchecked.
LAYER_COUNTS = {"batch norm": 53, "max pooling": 1, "residual sum": 16, "global average": 1}
TOLERANCE = 1e-5
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def batch_norm(engine, layer, src):
    norm = lz.BatchNormForward(
        engine, src.desc, eps=layer.eps, use_global_stats=True, use_scale=True, use_shift=True
    )
    return norm(
        src=src,
        mean=engine.from_numpy(layer.running_mean.numpy()),
        variance=engine.from_numpy(layer.running_var.numpy()),
        scale=engine.from_numpy(layer.weight.detach().numpy()),
        shift=engine.from_numpy(layer.bias.detach().numpy()),
    ).dst


def max_pooling(engine, layer, src):
    window = {"kernel": layer.kernel_size, "strides": layer.stride, "padding": layer.padding}
    return lz.PoolingForward(engine, src.desc, "max", **window)(src=src).dst


def global_average(engine, layer, src):
    return lz.PoolingForward(engine, src.desc, "avg_exclude_padding")(src=src).dst


def residual_sum(engine, layer, *srcs):
    return lz.Sum(engine, [src.desc for src in srcs])(srcs=srcs).dst


LAYERS = {
    torch.nn.BatchNorm2d: ("batch norm", batch_norm),
    torch.nn.MaxPool2d: ("max pooling", max_pooling),
    torch.nn.AdaptiveAvgPool2d: ("global average", global_average),
}


class Checker:
    """Hooks into `model`, and collects each layer's error as it runs."""

    def __init__(self, engine, model):
        self.engine = engine
        self.errors = defaultdict(list)
        for layer in model.modules():
            if type(layer) in LAYERS:
                layer.register_forward_hook(self.check_layer)
            elif isinstance(layer, ResNetBottleNeckLayer):
                self.watch_block(layer)

    def check_layer(self, layer, inputs, output):
        kind, run = LAYERS[type(layer)]
        self.compare(kind, run, layer, inputs, output)

    def watch_block(self, block):
        """A block adds its two branches in place, and passes the sum to its activation."""
        branches = []

        def keep(layer, inputs, output):
            branches.append(output.clone())

        def check(layer, inputs):
            self.compare("residual sum", residual_sum, block, branches, inputs[0])
            branches.clear()

        block.layer.register_forward_hook(keep)
        block.shortcut.register_forward_hook(keep)
        block.activation.register_forward_pre_hook(check)

    def compare(self, kind, run, layer, inputs, output):
        expected = output.numpy()
        differences = []
        for layout in LAYOUTS:
            srcs = [self.engine.from_numpy(tensor.numpy(), layout) for tensor in inputs]
            differences.append(np.abs(run(self.engine, layer, *srcs).numpy() - expected))
        self.errors[kind].append(np.max(differences) / np.abs(expected).max())


def load_photograph(path):
    """The centre of the photograph, as the network was trained to see it."""
    if path is None:
        from skimage import data

        image = Image.fromarray(data.chelsea())
    else:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    centre = ImageOps.fit(image, (256, 256), Image.Resampling.BICUBIC).crop((16, 16, 240, 240))
    pixels = (np.asarray(centre, np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", help="default: scikit-image's cat")
    args = parser.parse_args()
    try:
        pixels = load_photograph(args.photograph)
    except OSError as error:
        parser.error(f"cannot read the photograph: {error}")

    engine = lz.Engine()
    model = ResNetForImageClassification.from_pretrained(MODEL).eval()
    checker = Checker(engine, model)
    with torch.no_grad():
        probability, label = model(pixels).logits[0].softmax(0).max(0)
    print(f"{MODEL} sees: {model.config.id2label[int(label)]} ({probability:.0%})")

    print(f"dnnl_lz on {engine.device.name}; errors are relative to each layer's largest output")
    matches = True
    for kind, count in LAYER_COUNTS.items():
        errors = checker.errors[kind]
        worst = np.max(errors, initial=0)
        print(f"  {kind:<15} {len(errors):>2} of {count:>2} layers, largest error {worst:.1e}")
        matches &= len(errors) == count and worst <= TOLERANCE
    if not matches:
        sys.exit(f"Some layers were missed, or differ from PyTorch by more than {TOLERANCE}")
    print("Every layer matches PyTorch.")


if __name__ == "__main__":
    main()
