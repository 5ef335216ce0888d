"""Convert the pretrained microsoft/resnet-50, and check it against the original.

It compares the logits for a photograph, then the losses, gradients and running statistics of a few
training steps. Rounding errors grow on their way through 50 layers, so the judge is PyTorch in
float64: dnnl_lz must be about as close to it as PyTorch in float32 is.

    pip install torch transformers pillow scikit-image
    python examples/resnet50_convert.py [--device cuda] [--model FOLDER] [PHOTOGRAPH]
"""

import argparse
import copy
import sys

import torch
from resnet50 import MODEL, load_photograph
from transformers import ResNetForImageClassification

import dnnl_lz as lz
import dnnl_lz.torch

STEPS = 3
CROP = 96
LEARNING_RATE = 1e-3
# An error passes if it is within MARGIN times PyTorch's own, or below its floor, which is a few
# times PyTorch's error in a bad step. A ReLU whose input is nearly 0 may fall either way in
# float32, and that shows in the gradients.
MARGIN = 4
FLOORS = {"logits": 1e-5, "loss": 1e-4, "gradients": 5e-2, "running statistics": 1e-5}


def flat(tensors):
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors])


def infer(model, pixels):
    with torch.no_grad():
        return {"logits": model.eval()(pixels.to(model.dtype)).logits[0].double()}


def train(model, crops, labels):
    model.train().zero_grad()
    loss = model(crops.to(model.dtype), labels=labels).loss
    loss.backward()
    return {
        "loss": flat([loss]),
        "gradients": flat(parameter.grad for parameter in model.parameters()),
        "running statistics": flat(b for b in model.buffers() if b.is_floating_point()),
    }


def judge(title, ours, theirs, exact):
    """Prints each result's relative error, and returns whether all pass."""
    passes = True
    for name, truth in exact.items():
        error, allowed = (float((r[name] - truth).norm() / truth.norm()) for r in (ours, theirs))
        print(f"  {title:<10} {name:<19} {error:9.1e} {allowed:9.1e}")
        passes &= error <= max(MARGIN * allowed, FLOORS[name])
    return passes


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", help="default: scikit-image's cat")
    parser.add_argument("--device", type=torch.device, default="cpu", help="default: cpu")
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder; default: {MODEL}")
    args = parser.parse_args()
    try:
        return args, load_photograph(args.photograph).to(args.device)
    except OSError as error:
        parser.error(f"cannot read the photograph: {error}")


def main():
    args, pixels = parse_arguments()
    # TF32 convolutions would drown the differences that this looks for.
    torch.backends.cudnn.allow_tf32 = False
    original = ResNetForImageClassification.from_pretrained(args.model, dtype=torch.float32)
    original.to(args.device)
    converted = lz.torch.convert(copy.deepcopy(original), force=True, verbose=True)
    models = converted, original, copy.deepcopy(original).double()

    results = [infer(model, pixels) for model in models]
    probability, label = results[0]["logits"].softmax(0).max(0)
    print(f"The converted model sees: {original.config.id2label[int(label)]} ({probability:.0%})")
    print(f"Errors against float64 on {lz.torch.engine_for(args.device).device.name}:")
    print(f"  {'':<30} {'dnnl_lz':>9} {'PyTorch':>9}")
    passes = judge("inference", *results)

    # Each step starts all three from the converted model's weights, lest their paths drift apart.
    optimizer = torch.optim.SGD(converted.parameters(), LEARNING_RATE, momentum=0.9)
    for step in range(STEPS):
        corners = [(top + 8 * step, left) for top in (8, 104) for left in (16, 112)]
        crops = torch.cat([pixels[..., y : y + CROP, x : x + CROP] for y, x in corners])
        labels = (label + torch.arange(len(crops), device=args.device)) % original.num_labels
        passes &= judge(f"step {step + 1}", *[train(model, crops, labels) for model in models])
        optimizer.step()
        for model in models[1:]:
            model.load_state_dict(dict(converted.named_parameters()), strict=False)

    if fallbacks := lz.torch.report(converted).fallbacks:
        sys.exit(f"Some layers did not run on dnnl_lz: {fallbacks}")
    if not passes:
        sys.exit("The converted model differs from PyTorch by more than rounding")
    print("The converted model matches PyTorch.")


if __name__ == "__main__":
    main()
