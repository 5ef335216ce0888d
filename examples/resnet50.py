"""Classify a photograph with ResNet-50: every layer a primitive, and all in one command list.

PyTorch only reads the pretrained weights, and gives the logits to compare with.

    pip install torch transformers pillow scikit-image
    python examples/resnet50.py [--model FOLDER] [--device gpu] [--dtype bf16] [PHOTOGRAPH]
"""

import argparse
import sys
import timeit

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import ResNetForImageClassification

import dnnl_lz as lz
from dnnl_lz import post_ops

MODEL = "microsoft/resnet-50"
# Of the largest logit. The 16-bit types round after every layer.
TOLERANCES = {"f32": 2e-5, "f16": 1e-2, "bf16": 8e-2}
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class ResNet:
    """Records `model` for images of `shape`. A call then costs the host a single submission."""

    def __init__(self, engine, model, shape, dtype="f32"):
        self.engine, self.dtype, self.primitives = engine, dtype, []
        self.pixels = engine.empty(lz.MemoryDesc(shape, "f32"))
        with engine.record() as self.commands:
            x = self.convert(self.pixels, "nhwc")
            x = self.convolve(x, model.resnet.embedder.embedder)
            x = self.pool(x, "max", kernel=3, strides=2, padding=1)
            for stage in model.resnet.encoder.stages:
                for block in stage.layers:
                    x = self.bottleneck(x, block)
            x = self.pool(x, "avg_exclude_padding")
            self.logits = self.classify(x, model.classifier[-1])

    def __call__(self, pixels):
        self.pixels.write(pixels)
        self.engine.execute(self.commands)
        return self.logits.numpy()

    def append(self, primitive, **inputs):
        """Records `primitive`, and returns the memory that it will write. The list keeps both."""
        dst = self.engine.empty(primitive.outputs["dst"])
        primitive.append(self.commands, dst=dst, **inputs)
        self.primitives.append(primitive)
        return dst

    def upload(self, tensor, dtype="f32"):
        return self.engine.from_numpy(tensor.detach().numpy().astype(lz.dtypes.as_dtype(dtype)))

    def convert(self, src, layout):
        dst = lz.MemoryDesc(src.shape, self.dtype, layout)
        return self.append(lz.Reorder(self.engine, src.desc, dst), src=src)

    def pool(self, src, algorithm, **window):
        return self.append(lz.PoolingForward(self.engine, src.desc, algorithm, **window), src=src)

    def bottleneck(self, src, block):
        is_identity = isinstance(block.shortcut, torch.nn.Identity)
        shortcut = src if is_identity else self.convolve(src, block.shortcut, relu=False)
        narrow, spatial, widen = block.layer
        return self.convolve(self.convolve(self.convolve(src, narrow), spatial), widen, shortcut)

    def convolve(self, src, layer, residual=None, relu=True):
        """A convolution, its batch norm, the residual and ReLU, in one pass over dst."""
        conv, norm = layer.convolution, layer.normalization
        # With fixed statistics, a batch norm only scales each filter and adds a bias.
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        weights = self.upload(conv.weight * scale[:, None, None, None], self.dtype)
        bias = self.upload(norm.bias - norm.running_mean * scale)

        chain, operands = [post_ops.Eltwise("relu")] if relu else [], {}
        if residual is not None:
            chain, operands = (
                [post_ops.Binary("add", residual.desc), *chain],
                {"post_op_0": residual},
            )
        convolution = lz.ConvolutionForward(
            self.engine,
            src.desc,
            weights.desc,
            bias.desc,
            strides=conv.stride,
            padding=conv.padding,
            post_ops=chain,
            packed=True,
        )
        # Constant weights are laid out once, as this device multiplies them fastest.
        weights = convolution.pack(weights)
        return self.append(convolution, src=src, weights=weights, bias=bias, **operands)

    def classify(self, src, linear):
        weights = self.upload(linear.weight[:, :, None, None], self.dtype)
        bias = self.upload(linear.bias)
        product = lz.InnerProductForward(
            self.engine, src.desc, weights.desc, bias.desc, dst_dtype="f32", packed=True
        )
        return self.append(product, src=src, weights=product.pack(weights), bias=bias)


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


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", help="default: scikit-image's cat")
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder; default: {MODEL}")
    parser.add_argument("--device", help="cpu or gpu; default: a GPU if there is one")
    parser.add_argument("--dtype", choices=TOLERANCES, default="f32", help="default: f32")
    args = parser.parse_args()
    try:
        pixels = load_photograph(args.photograph)
        model = ResNetForImageClassification.from_pretrained(args.model, dtype=torch.float32)
        engine = lz.Engine(args.device)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))
    if model.config.layer_type != "bottleneck" or model.config.hidden_act != "relu":
        parser.error(f"{args.model} is not made of bottlenecks with ReLU, as ResNet-50 is")
    return engine, model.eval(), pixels, args.dtype


def main():
    engine, model, pixels, dtype = parse_arguments()
    network = ResNet(engine, model, tuple(pixels.shape), dtype)
    logits = torch.from_numpy(network(pixels.numpy()))[0]
    seconds = min(timeit.repeat(lambda: network(pixels.numpy()), number=1, repeat=10))

    print(f"{len(network.primitives)} primitives in {dtype} on {engine.device.name}:", end=" ")
    print(f"{seconds * 1e3:.2f} ms from the pixels to the logits")
    for probability, label in zip(*logits.softmax(0).topk(3), strict=True):
        print(f"  {probability:6.1%}  {model.config.id2label[int(label)]}")

    with torch.no_grad():
        expected = model(pixels).logits[0]
    error = float((logits - expected).abs().max() / expected.abs().max())
    if not error <= TOLERANCES[dtype]:
        sys.exit(f"The logits differ from PyTorch's by {error:.1e} of the largest")
    print(f"The logits match PyTorch's to {error:.1e} of the largest.")


if __name__ == "__main__":
    main()
