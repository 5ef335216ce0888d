"""Comparing a converted model with PyTorch's own in float64."""

import contextlib
import copy
import importlib
import io
import os

import pytest

from tests.tools import require_module

torch = require_module("torch")
lzt = importlib.import_module("dnnl_lz.torch")
nn = torch.nn

_KIND, _, _INDEX = os.environ["DNNL_LZ_DEVICE"].partition(":")
DEVICE = torch.device("cpu") if _KIND == "cpu" else torch.device("cuda", int(_INDEX or 0))
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float64: 1e-10}
# What float64 leaves of a sum that is 0, relative to its terms.
_CANCELLED = 1e-12
needs_cuda = pytest.mark.skipif(DEVICE.type != "cuda", reason="the device is no NVIDIA GPU")
on_a_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="the device is no CPU")

torch.backends.cudnn.allow_tf32 = False


def random(*shape, dtype=torch.float32, channels_last=False):
    values = torch.randn(shape, device=DEVICE).add(0.3).to(dtype)
    return values.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else values


def randomize(model):
    """Move `model` to the device, and away from the values that hide a missing scale or shift."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            for vector in (module.weight, module.bias, module.running_mean, module.running_var):
                if vector is not None:
                    vector.data.uniform_(0.5, 1.5)
            if module.bias is not None:
                module.bias.data -= 1
        elif isinstance(module, (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.PReLU)):
            for vector in module.parameters():
                vector.data.uniform_(0.5, 1.5)
    return model.to(DEVICE)


def pair(model, **options):
    """`model` converted, and an untouched copy in float64."""
    reference = copy.deepcopy(randomize(model)).double()
    return lzt.convert(model, **options), reference


@contextlib.contextmanager
def as_on_an_arc():
    """Tensors pass for those of an Intel GPU that has no float64."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_xpu", True)
        patch.setattr(torch.Tensor, "double", lambda _: pytest.fail("there is no float64"))
        yield


def forget_replays():
    for clear in lzt._cache._clearers:
        clear()


def typical(tensor):
    return tensor.double().square().mean().sqrt().item() if tensor.numel() else 0.0


def assert_close(actual, expected, tolerance=TOLERANCE[torch.float32], scale=None):
    """Within `tolerance` of the mean of each value's size and `scale`, the typical one."""
    assert (actual is None) == (expected is None)
    if expected is not None:
        scale = typical(expected) if scale is None else scale
        bounds = {"rtol": tolerance / 2, "atol": tolerance / 2 * scale}
        torch.testing.assert_close(actual.double(), expected.double(), **bounds)


def _gradient_scale(model, gradient):
    """Its own size, unless it cancels: what is left then is the rounding of its larger terms."""
    if gradient is None:
        return None
    largest = max(typical(own.grad) for own in model.parameters() if own.grad is not None)
    if typical(gradient) < _CANCELLED * largest:
        return largest
    # A batch norm cancels, in some channels or nearly, the scale and shift of another before it.
    norms = sum(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules())
    return max(typical(gradient), largest / 16 if norms > 1 else 0)


def assert_same_state(model, reference, tolerance=TOLERANCE[torch.float32]):
    """Parameters, their gradients and buffers."""
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, tolerance, _gradient_scale(reference, theirs.grad))
    for ours, theirs in zip(
        model.state_dict().values(), reference.state_dict().values(), strict=True
    ):
        assert_close(ours, theirs, tolerance)


def compare(model, reference, *inputs, gradient=None):
    """Run both forward and backward, and return the output of `model`."""
    tolerance = TOLERANCE[inputs[0].dtype]
    ours = [tensor.detach().requires_grad_() for tensor in inputs]
    theirs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    result, expected = model(*ours), reference(*theirs)
    assert_close(result, expected, tolerance)
    gradient = random(*result.shape, dtype=result.dtype) if gradient is None else gradient
    result.backward(gradient)
    expected.backward(gradient.double())
    for mine, other in zip(ours, theirs, strict=True):
        assert_close(mine.grad, other.grad, tolerance)
    if isinstance(model, nn.Module):
        assert_same_state(model, reference, tolerance)
    return result


def assert_same_second_derivatives(model, reference, source):
    """Those of a loss that is curved even if the layer is linear."""
    found = []
    for layer, x in ((model, source.detach()), (reference, source.detach().double())):
        loss = layer(x.requires_grad_()).sin().sum()
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        found += torch.autograd.grad(gradient.square().sum(), x)
    assert_close(*found, 1e-4)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


class Block(nn.Module):
    """A residual block, written as torchvision writes them."""

    def __init__(self, channels=8, project=False):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, 8, 1, bias=False), nn.BatchNorm2d(8)
        self.conv2, self.bn2 = nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = None
        if project:
            self.downsample = nn.Sequential(nn.Conv2d(channels, 8, 1), nn.BatchNorm2d(8))

    def forward(self, x):
        shortcut = x
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        if self.downsample is not None:
            shortcut = self.downsample(x)
        y += shortcut
        return self.relu(y)


def small_network():
    """Every kind of layer, for inputs of shape (N, 8, H, W)."""
    return nn.Sequential(
        nn.Conv2d(8, 8, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        Block(project=True),
        nn.LocalResponseNorm(3, alpha=0.5),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def Custom(forward, **members):
    """A module with the layers of Block, and this `forward`."""
    module = type("Custom", (Block,), {"forward": forward, **members})()
    module.scale, module.notes, module.alias = 2.0, [], nn.Sequential(module.bn1)
    return module


def relus_in(model, *inputs):
    """How many ReLUs PyTorch runs in a forward pass."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        copy.deepcopy(model)(*inputs)
    return sum(event.name in ("aten::relu", "aten::relu_") for event in profile.events())
