"""Classify a photograph with an ImageNet classifier in an ONNX file.

Without a file, it first exports the pretrained microsoft/resnet-50, which alone needs PyTorch.

    pip install onnx pillow scikit-image    # and to export: torch transformers onnxscript
    python examples/classify_onnx.py [--model FILE.onnx] [--labels FILE] [PHOTOGRAPH]
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import dnnl_lz as lz

PRETRAINED = "microsoft/resnet-50"
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def export(path):
    """Writes the pretrained network, and returns the names of its classes."""
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained(PRETRAINED, dtype=torch.float32).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, verbose=False)
    return [name for _, name in sorted(model.config.id2label.items())]


def load_photograph(path):
    """The centre of the photograph, as such networks are trained to see it."""
    if path is None:
        from skimage import data

        image = Image.fromarray(data.chelsea())
    else:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    centre = ImageOps.fit(image, (256, 256), Image.Resampling.BICUBIC).crop((16, 16, 240, 240))
    pixels = (np.asarray(centre, np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return pixels.transpose(2, 0, 1)[None]


def classify(path, pixels, labels, device):
    model = lz.onnx.load(path, lz.Engine(device))
    image = model.get_inputs()[0]
    feeds = {image.name: pixels.astype(image.dtype)}
    logits = model.run(None, feeds)[0].ravel().astype(float)
    if labels and len(labels) != len(logits):
        raise ValueError(f"there are {len(labels)} labels for {len(logits)} classes")

    shares = np.exp(logits - np.logaddexp.reduce(logits))
    for index in np.argsort(-shares)[:5]:
        print(f"{shares[index]:6.1%}  {labels[index] if labels else f'class {index}'}")
    seconds = min(timeit.repeat(lambda: model.run(None, feeds), number=1, repeat=5))
    print(f"A run takes {1e3 * seconds:.1f} ms on {model.engine.device.name}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", help="default: scikit-image's cat")
    parser.add_argument("--model", help=f"takes 1x3x224x224, gives logits; default: {PRETRAINED}")
    parser.add_argument("--labels", type=Path, help="the names of its classes, one on each line")
    parser.add_argument("--device", help="cpu or gpu; default: a GPU if there is one")
    args = parser.parse_args()
    try:
        pixels = load_photograph(args.photograph)
        labels = args.labels and args.labels.read_text("utf-8-sig").strip().splitlines()
        with tempfile.TemporaryDirectory() as folder:
            path = args.model or Path(folder, "resnet50.onnx")
            exported = None if args.model else export(path)
            classify(path, pixels, labels or exported, args.device)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
