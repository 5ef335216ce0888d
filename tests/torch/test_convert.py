"""convert: what it swaps and fuses, and that no model changes its meaning."""

import copy
import inspect
import random as python_random

import pytest

from tests.tools import require_module
from tests.torch.support import (
    DEVICE,
    Block,
    assert_close,
    compare,
    lzt,
    nn,
    pair,
    random,
    saved_and_loaded,
    small_network,
    torch,
)

pytestmark = pytest.mark.differential
IMAGES = (4, 8, 8, 8)
RELU, ADD_RELU = "batch norm + ReLU", "batch norm + add + ReLU"
SETTINGS = {"scale": 1.0}


def relus_in(model, *inputs):
    """How many ReLUs PyTorch runs in a forward pass."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        copy.deepcopy(model)(*inputs)
    return sum(event.name in ("aten::relu", "aten::relu_") for event in profile.events())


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
    assert " ".join(report.swapped) == "1 2 3 4.bn1 4.bn2 4.relu 4.downsample.1 5 6"
    assert report.fused == {"1": RELU, "4.bn1": RELU, "4.bn2": ADD_RELU}
    assert (report.left["0"], report.untraced, report.fallbacks) == ("Conv2d", {}, {})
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
    compare(twin, reference, random(*IMAGES))
    assert model[1].num_batches_tracked == 0
    assert model[1].weight.grad is None
    assert lzt.report(twin) == lzt.report(model)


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


def Custom(forward):
    """A module with the layers of Block, and this `forward`."""
    module = type("Custom", (Block,), {"forward": forward, "add_optional": add_optional})()
    module.scale, module.notes, module.alias = 2.0, [], nn.Sequential(module.bn1)
    return module


def result_has_another_user(self, x):
    y = self.bn1(x)
    return torch.relu(y) + y


def in_place_relu_changes_another_user(self, x):
    y = self.bn1(x)
    self.relu(y)
    return y * 2


def sum_has_another_user(self, x):
    y = self.bn1(x) + x
    return torch.relu(y) * y


def in_place_add_changes_the_addend(self, x):
    y = z = x * 2
    y += self.bn1(x)
    return torch.relu(y) + z


def input_changes_before_the_add(self, x):
    x = x * 2
    y = self.bn1(x.clone().detach().add(x))
    x += 1
    return torch.relu(y + x)


def same_layer_runs_before_the_add(self, x):
    y = self.bn1(self.conv1(x))
    y += self.alias(self.conv2(x))
    return self.relu(y)


def shared_layer(self, x):
    return self.bn1(self.relu(self.bn1(x)) * x).add(x).relu()


def addend_comes_first(self, x):
    return nn.functional.relu(torch.add(x, self.bn1(x)), inplace=True)


def addend_broadcasts(self, x):
    addend = self.conv1.weight[0]
    y = self.bn1(x)
    y += addend
    return torch.relu(y)


def addend_is_a_number(self, x):
    return torch.relu(self.bn1(x) + self.scale)


def add_is_scaled(self, x):
    return torch.relu(torch.add(self.bn1(x), x, alpha=2))


def branches_on_attributes(self, x):
    y = self.relu(self.bn1(x))
    return y * self.scale if self.training else -y


def draw():
    return python_random.random()


def draws_random_numbers(self, x):
    return self.relu(self.bn1(x)) * draw()


def branches_on_random_numbers(self, x):
    y = self.relu(self.bn1(x))
    return y if draw() < 0.5 else -y


def branches_on_shape(self, x):
    return self.relu(self.bn1(x)) if x.shape[0] > 2 else x


def branches_on_none(self, x):
    gradient = (x * 1).grad_fn
    return x if gradient is not None else self.relu(self.bn1(x))


def branches_on_an_attribute_of_a_tensor(self, x):
    y = self.relu(self.bn1(x))
    return y if x.grad is None else -y


def method_branches_on_none(self, x):
    return self.add_optional(self.relu(self.bn1(x)), x.grad)


def method_gets_a_constant_none(self, x):
    return self.add_optional(self.relu(self.bn1(x)), None)


def add_optional(self, x, other):
    return x if other is None else x + other


def collect(items, item):
    items.append(item)


def callee_fills_a_list(self, x):
    items = [x]
    collect(items, self.relu(self.bn1(x)))
    return torch.cat(items)


def passes_pytorch_a_list(self, x):
    return torch.cat([x, self.relu(self.bn1(x))]).permute([1, 0, 2, 3])


def increments_a_number(self, x):
    before = after = x.size(0)
    after += 1
    return self.relu(self.bn1(x)) * before / after


def raises_a_negative_number(self, x):
    return self.relu(self.bn1(x)) * (-1) ** x.size(0)


def reads_a_global(self, x):
    return self.relu(self.bn1(x)) * SETTINGS["scale"]


def keeps_notes(self, x):
    self.notes.append(1)
    return self.relu(self.bn1(x)) * len(self.notes)


def counts_calls(self, x):
    self.scale += 1
    return self.relu(self.bn1(x)) * self.scale


def stops_gradients(self, x):
    with torch.no_grad():
        y = self.relu(self.bn1(x))
    return x * y


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (result_has_another_user, None),
        (in_place_relu_changes_another_user, None),
        (sum_has_another_user, None),
        (in_place_add_changes_the_addend, None),
        (input_changes_before_the_add, None),
        (same_layer_runs_before_the_add, None),
        (add_is_scaled, None),
        (shared_layer, ADD_RELU),
        (addend_comes_first, ADD_RELU),
        (addend_broadcasts, ADD_RELU),
        (addend_is_a_number, ADD_RELU),
        (branches_on_attributes, RELU),
        (draws_random_numbers, RELU),
        (branches_on_random_numbers, "untraced"),
        (branches_on_shape, "untraced"),
        (branches_on_none, "untraced"),
        (branches_on_an_attribute_of_a_tensor, "untraced"),
        (method_branches_on_none, "untraced"),
        (method_gets_a_constant_none, RELU),
        (callee_fills_a_list, "untraced"),
        (passes_pytorch_a_list, RELU),
        (increments_a_number, RELU),
        (raises_a_negative_number, RELU),
        (reads_a_global, "untraced"),
        (keeps_notes, "untraced"),
        (counts_calls, "untraced"),
        (stops_gradients, "untraced"),
    ],
)
def test_fusion_keeps_the_meaning(forward, expected, monkeypatch):
    state = python_random.getstate()
    model, reference = pair(Custom(forward))
    report = lzt.report(model)
    assert python_random.getstate() == state
    assert ("untraced" if report.untraced else report.fused.get("bn1")) == expected

    for step in range(12):
        monkeypatch.setitem(SETTINGS, "scale", step)
        for module in (model, reference):
            module.train(step % 2 == 0).zero_grad()
            module.scale += 0.25
            module.register_forward_pre_hook(lambda *_, seed=step: python_random.seed(seed))
        compare(model, reference, random(*IMAGES))


def test_other_ways_to_call_a_fused_module_work():
    def forward(self, x, factor=2):
        return self.relu(self.bn1(x)) * factor

    model, reference = pair(Custom(forward))
    assert lzt.report(model).fused == {"bn1": RELU}
    source = random(*IMAGES)
    assert_close(model(source, 3), reference(source.double(), 3))
    assert_close(model(x=source), reference(source.double()))


def test_a_class_that_refuses_a_subclass_is_swapped_but_not_fused():
    class Registered(Block):
        def __init_subclass__(cls, *, key):
            pass

    model, reference = pair(Registered())
    compare(model, reference, random(*IMAGES))
    report = lzt.report(model)
    assert "bn1" in report.swapped
    assert (report.fused, report.untraced) == ({}, {"": "its class refuses a subclass"})


def test_batch_norms_of_nested_modules_are_fused():
    transformers = require_module("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[2])
    model, reference = pair(transformers.ResNetModel(config))
    assert sorted(lzt.report(model).fused.values()) == [RELU] * 5 + [ADD_RELU] * 2
    source = random(4, 3, 16, 16)
    assert_close(model(source).pooler_output, reference(source.double()).pooler_output)
    assert relus_in(model, source) == 0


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
