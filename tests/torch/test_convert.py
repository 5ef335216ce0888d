"""convert: what it swaps and fuses, and how it follows changes."""

import copy
import inspect

import pytest

from tests.torch.support import (
    DEVICE,
    Block,
    Custom,
    assert_close,
    compare,
    lzt,
    nn,
    pair,
    random,
    relus_in,
    saved_and_loaded,
    small_network,
    torch,
)

pytestmark = [pytest.mark.differential, pytest.mark.quick]
IMAGES = (4, 8, 8, 8)
RELU, ADD_RELU = "batch norm + ReLU", "batch norm + add + ReLU"


def test_it_keeps_objects_and_keys_and_reports(capsys):
    model = small_network().to(DEVICE)
    modules, parameters = list(model.modules()), list(model.parameters())
    keys, text = list(model.state_dict()), repr(model)
    assert lzt.convert(model, verbose=True) is model
    assert list(model.modules()) == modules
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert (list(model.state_dict()), repr(model)) == (keys, text)
    assert isinstance(model[1], nn.BatchNorm2d)
    assert isinstance(model[4], Block)
    assert list(inspect.signature(model[4].forward).parameters) == ["x"]

    report = lzt.report(model)
    assert " ".join(report.swapped) == (
        "0 1 2 3 4.conv1 4.bn1 4.conv2 4.bn2 4.relu 4.downsample.0 4.downsample.1 5 6"
    )
    assert report.fused == {"1": RELU, "4.bn1": RELU, "4.bn2": ADD_RELU}
    assert (report.left, report.untraced, report.fallbacks) == ({"7": "Flatten"}, {}, {})
    assert capsys.readouterr().out == f"{report}\n"
    assert "2 batch norm + ReLU: '1', '4.bn1'" in str(report)
    assert lzt.report(lzt.convert(model)) == report


@pytest.mark.parametrize(("fuse", "relus"), [(True, 0), (False, 3)])
def test_training_evaluation_and_batch_sizes(fuse, relus):
    model, reference = pair(small_network(), fuse=fuse)
    for training, batch in ((True, 4), (False, 1), (True, 3)):
        compare(model.train(training), reference.train(training), random(batch, 8, 8, 8))
    assert relus_in(model, random(*IMAGES)) == relus


def test_channels_last_stays():
    model, reference = pair(small_network()[:6].to(memory_format=torch.channels_last))
    result = compare(model, reference, random(*IMAGES, channels_last=True))
    assert result.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_copies_are_fused_and_independent(duplicate):
    model, reference = pair(small_network())
    twin = duplicate(model)
    assert lzt.report(twin) == lzt.report(model)
    compare(twin, reference, random(*IMAGES))
    assert model[1].num_batches_tracked == 0
    assert model[1].weight.grad is None


def test_slices_of_a_fused_sequence_work():
    model, reference = pair(small_network())
    compare(model[:2], reference[:2], random(*IMAGES))
    compare(model[:3], reference[:3], random(*IMAGES))


@pytest.mark.parametrize("target", ["bn1", "bn2", "relu", "downsample", "downsample.1"])
@pytest.mark.parametrize(
    "kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
)
def test_hooks_added_after_conversion_see_what_they_would_have(target, kind):
    block = Block(project=True)
    block.relu.inplace = False
    if target == "bn2" and "backward" in kind:
        block = Custom(lambda self, x: self.relu(self.bn2(x) + x))
    model, reference = pair(block)
    fused, seen, handles = lzt.report(model).fused, ([], []), []
    for owner, log in zip((model, reference), seen, strict=True):
        register = getattr(owner.get_submodule(target), f"register_{kind}")
        handles.append(register(lambda *args, log=log: log.append(args[-1][0].clone())))
    compare(model, reference, random(*IMAGES))
    assert seen[1]
    for ours, theirs in zip(*seen, strict=True):
        assert_close(ours, theirs)
    handles[0].remove()
    assert lzt.report(model).fused == fused


def test_global_hooks_see_every_module():
    model, seen = lzt.convert(Block()).to(DEVICE), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        model(random(*IMAGES))
    assert seen == [model.conv1, model.bn1, model.relu, model.conv2, model.bn2, model.relu, model]


class Doubled(nn.BatchNorm2d):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: setattr(block, "relu", nn.Tanh()),
        lambda block: setattr(block, "bn1", nn.Identity()),
        lambda block: setattr(block, "downsample", None),
        lambda block: block.downsample.append(nn.Tanh()),
        lambda block: setattr(block.bn2, "__class__", Doubled),
        lambda block: setattr(block.relu, "forward", torch.sigmoid),
        lambda block: setattr(block, "relu", torch.jit.script(nn.Tanh())),
        lambda block: block.bn2.eval(),
        lambda block: block.bn1.requires_grad_(False),
    ],
)
def test_changes_after_conversion_take_effect(change):
    model, reference = pair(Block(project=True))
    change(model)
    change(reference)
    compare(model, reference, random(*IMAGES))


def test_subclasses_and_replaced_forwards_are_left():
    model = nn.Sequential(Doubled(8), nn.ReLU(), nn.MaxPool2d(2), nn.SyncBatchNorm(8))
    model[2].forward = torch.tanh
    report = lzt.report(lzt.convert(model))
    assert (list(report.swapped), report.fused, type(model)) == (["1"], {}, nn.Sequential)
    assert "subclass" in report.left["0"]
    assert "replaced" in report.left["2"]
    assert "sync_batch_norm" in report.left["3"]


def test_bad_arguments_change_nothing():
    model = small_network()
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        lzt.convert(model.state_dict())
    with pytest.raises(TypeError, match="fuse"):
        lzt.convert(model, fuse="no")
    with pytest.raises(TypeError, match="force"):
        lzt.convert(model, force="yes")
    with pytest.raises(ValueError, match="sync_batch_norm"):
        lzt.convert(model, process_group=object())
    assert not lzt.report(model).swapped
