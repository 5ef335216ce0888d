"""Backward passes under transforms, modes, checkpoints and saved-tensor hooks."""

import contextlib
import copy
import importlib
from functools import partial

import pytest

from tests.torch.support import Block, assert_close, lzt, nn, pair, random, torch

pytestmark = [pytest.mark.differential, pytest.mark.quick]
IMAGES, TOKENS = (4, 8, 8, 8), (4, 16, 32)
forward_ad, grad = torch.autograd.forward_ad, torch.autograd.grad
checkpoints = importlib.import_module("torch.utils.checkpoint")
checkpoint = partial(checkpoints.checkpoint, use_reentrant=False)


def flop_counter():
    """A dispatch mode that also sets global module hooks."""
    return importlib.import_module("torch.utils.flop_counter").FlopCounterMode(display=False)


def pull_back(model, x):
    y = model(x)
    return lambda v, **options: grad(y, x, v, retain_graph=True, **options)[0]


def traced(model, x, v):
    make_fx = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx
    function = pull_back(model, x)
    return make_fx(lambda v: function(v))(torch.ones_like(v))(v)


def with_a_tangent(model, x, v):
    function = pull_back(model, x)
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(v + 1, v))).tangent


def mapped(model, x, v):
    return torch.vmap(pull_back(model, x))(torch.stack([v, v.flip(0)]))


def batched(model, x, v):
    return pull_back(model, x)(torch.stack([v, v.flip(0)]), is_grads_batched=True)


def under_jvp(model, x, v):
    return torch.func.jvp(partial(pull_back(model, x), create_graph=True), (v + 1,), (v,))[1]


def under_vjp(model, x, v):
    return torch.func.vjp(partial(pull_back(model, x), create_graph=True), v)[1](x.detach().sin())[
        0
    ]


def with_a_negated_gradient(model, x, v):
    return pull_back(model, x)(torch._neg_view(v))


def mode_in_the_first_run(model, x, v):
    with flop_counter():
        y = checkpoint(model, x)
    return grad(y, x, v)[0]


def mode_in_the_second_run(model, x, v):
    y = checkpoint(model, x)
    with flop_counter():
        y.backward(v)
    return x.grad


def checkpoint_with_a_hook_in_its_first_run(model, x, v):
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        y = checkpoint(model, x)
    return grad(y, x, v)[0]


def selective_checkpoint(model, x, v):
    kept = [torch.ops.aten.convolution.default]
    contexts = partial(checkpoints.create_selective_checkpoint_contexts, kept)
    return grad(checkpoint(model, x, context_fn=contexts), x, v)[0]


def mapped_checkpoint(model, x, v):
    return mapped(partial(checkpoint, model), x, v)


def checkpoint_with_a_tangent(model, x, v):
    return with_a_tangent(partial(checkpoint, model), x, v)


def saved_with(pack, unpack):
    def use(model, x, v):
        # The reference does without, as PyTorch's own layer norm misreads statistics with gaps.
        hooks = torch.autograd.graph.saved_tensors_hooks(pack, unpack)
        with hooks if x.dtype == torch.float32 else contextlib.nullcontext():
            y = model(x)
        return grad(y, x, v)[0]

    return use


USES = {
    **{
        use.__name__: use for use in (traced, with_a_tangent, mapped, batched, under_jvp, under_vjp)
    },
    "negated gradient": with_a_negated_gradient,
    "mode in the first run": mode_in_the_first_run,
    "mode in the second run": mode_in_the_second_run,
    "hook in the first run": checkpoint_with_a_hook_in_its_first_run,
    "selective checkpoint": selective_checkpoint,
    "mapped checkpoint": mapped_checkpoint,
    "checkpoint with a tangent": checkpoint_with_a_tangent,
    "saved with gaps": saved_with(
        lambda t: t[..., None].repeat_interleave(3, -1), lambda t: t[..., 1]
    ),
    "saved negated": saved_with(
        lambda t: -t if t.is_floating_point() else t,
        lambda t: torch._neg_view(t) if t.is_floating_point() else t,
    ),
}


class Joined(nn.Module):
    def forward(self, x):
        return (lzt.functional.cat if x.dtype == torch.float32 else torch.cat)([x, x.sin()], 1)


LAYERS = {
    "batch norm": (nn.BatchNorm2d(8), IMAGES),
    "frozen statistics": (nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()).eval(), IMAGES),
    "residual block": (Block(project=True), IMAGES),
    "max pooling": (nn.MaxPool2d(3, 2, 1), IMAGES),
    "average pooling": (nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGES),
    "LRN": (nn.LocalResponseNorm(3, alpha=0.5), IMAGES),
    "activations": (nn.Sequential(nn.GELU(), nn.ELU(0.7, inplace=True), nn.Tanh()), IMAGES),
    "PReLU": (nn.PReLU(), IMAGES),
    "softmax": (nn.Softmax(-1), TOKENS),
    "layer norm": (nn.LayerNorm(32), TOKENS),
    "RMS norm": (nn.RMSNorm(32), TOKENS),
    "group norm": (nn.GroupNorm(2, 8, affine=False), IMAGES),
    "shuffle": (nn.ChannelShuffle(2), IMAGES),
    "upsampling": (nn.UpsamplingBilinear2d((11, 5)), IMAGES),
    "cat": (nn.Sequential(nn.Tanh(), Joined()), IMAGES),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_the_gradient_is_pytorchs(name, use, launches):
    layer, shape = LAYERS[name]
    model, reference = pair(copy.deepcopy(layer), force=True)
    x = random(*shape) * 3
    v = random(*copy.deepcopy(reference)(x.double()).shape)
    try:
        expected = USES[use](reference, x.double().requires_grad_(), v.double())
    except NotImplementedError:
        with pytest.raises(NotImplementedError, match="forward AD"):
            USES[use](model, x.requires_grad_(), v)
        return
    assert_close(USES[use](model, x.requires_grad_(), v), expected)
    assert launches
    for ours, theirs in zip(model.buffers(), reference.buffers(), strict=True):
        assert_close(ours, theirs)


def test_a_function_mode_sees_the_layers_but_a_default_device_keeps_the_kernels(launches):
    class Softened(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            is_relu = function is nn.functional.relu
            return args[0].tanh() if is_relu else function(*args, **(kwargs or {}))

    model, reference = pair(Block())
    x = random(*IMAGES)
    for mode, count in ((Softened(), 0), (x.device, 2), (contextlib.nullcontext(), 4)):
        with mode:
            assert_close(model(x), reference(x.double()))
        assert launches.count("BatchNormForward") == count
