"""examples/resnet50.py on its own architecture with seeded weights, which needs no download."""

import importlib.util
import sys
from pathlib import Path

import pytest

import dnnl_lz as lz
from tests.tools import require_module
from tests.torch.support import nn, torch

pytestmark = pytest.mark.differential


@pytest.fixture(scope="module")
def example():
    for name in ("transformers", "PIL"):
        require_module(name)
    path = Path(__file__).parents[2] / "examples" / "resnet50.py"
    spec = importlib.util.spec_from_file_location("resnet50", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def seeded_model(**config):
    """With statistics that keep each layer's values in range, and a scale and shift that show."""
    transformers = require_module("transformers")
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**config))
    for name, layer in model.named_modules():
        if isinstance(layer, nn.BatchNorm2d):
            # Small residual branches keep rounding errors from growing, as training does.
            layer.weight.data.uniform_(0.5, 1.5).mul_(0.2 if "layer.2" in name else 1)
            layer.bias.data.uniform_(-0.3, 0.3)
            layer.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 96, 96))
    return model.eval()


@pytest.mark.long
@pytest.mark.parametrize(("dtype", "batch"), [("f32", 1), ("bf16", 3)])
def test_the_list_gives_pytorchs_logits_for_each_new_image(example, device, dtype, batch):
    model, shape = seeded_model(num_labels=1000), (batch, 3, 224, 224)
    network = example.ResNet(lz.Engine(device), model, shape, dtype)
    kinds = [type(primitive) for primitive in network.primitives]
    assert (kinds.count(lz.ConvolutionForward), len(kinds)) == (53, 57)
    for brightness in (0, 1):
        pixels = torch.randn(shape) + brightness
        logits = torch.from_numpy(network(pixels.numpy()))
        with torch.no_grad():
            expected = model.double()(pixels.double()).logits
        assert (logits - expected).abs().max() <= example.TOLERANCES[dtype] * expected.abs().max()
        assert torch.equal(logits, torch.from_numpy(network(pixels.numpy())))


@pytest.mark.long
def test_the_command_takes_a_folder_and_a_photograph(example, tmp_path, monkeypatch, capsys):
    sizes = {"depths": [2, 1], "hidden_sizes": [32, 64], "embedding_size": 16, "num_labels": 5}
    seeded_model(**sizes).save_pretrained(tmp_path)
    photograph = tmp_path / "photograph.png"
    example.Image.fromarray(torch.randint(256, (50, 70, 3), dtype=torch.uint8).numpy()).save(
        photograph
    )
    monkeypatch.setattr(sys, "argv", ["resnet50.py", "--model", str(tmp_path), str(photograph)])
    example.main()
    assert "match PyTorch's" in capsys.readouterr().out
    photograph.unlink()
    with pytest.raises(SystemExit):
        example.main()
    assert "photograph.png" in capsys.readouterr().err
