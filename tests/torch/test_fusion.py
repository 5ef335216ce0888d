"""Fusion, which must not change what any `forward` means."""

import importlib.util
import math
import random as python_random
import sys

import pytest

from tests.tools import require_module
from tests.torch.support import (
    Block,
    Custom,
    assert_close,
    compare,
    lzt,
    nn,
    pair,
    random,
    relus_in,
    small_network,
    torch,
)

pytestmark = [pytest.mark.differential, pytest.mark.quick]
IMAGES = (4, 8, 8, 8)
RELU, ADD_RELU = "batch norm + ReLU", "batch norm + add + ReLU"
SETTINGS = {"scale": 1.0}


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


def matches_a_result(self, x):
    halves = self.bn1(x).relu().chunk(2)
    match halves:
        case (first, _):
            return first
    return x


def loops_over_layers(self, x):
    for layer in self.alias:
        x = layer(x)
    return self.relu(x)


def closure_reads_the_result(self, x):
    def peek():
        return y

    y = self.bn1(x)
    return torch.relu(y) + peek()


def calls_its_base(self, x):
    convolve = super(Block, self).__getattr__("conv1")
    return self.relu(self.bn1(convolve(x)))


def looks_at_its_variables(self, x):
    y = self.bn1(x)
    return torch.relu(y) + locals()["y"]


def looks_at_its_class(self, x):
    return self.relu(self.bn1(x)) * len(type(self).__mro__)


def class_name(self):
    return self.__class__.__name__


def method_looks_at_its_class(self, x):
    return self.relu(self.bn1(x)) * len(self.class_name())


def adds_its_own_statistics(self, x):
    mean = self.bn1.running_mean.view(8, 1, 1).expand_as(x)
    return torch.relu(self.bn1(x) + mean)


def shortcut_reads_the_statistics(self, x):
    mean = self.bn1.running_mean.view(8, 1, 1).expand_as(x).detach()
    return torch.relu(self.bn1(x) + self.conv1(mean))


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
        (addend_is_a_number, None),
        (branches_on_attributes, RELU),
        (draws_random_numbers, RELU),
        (branches_on_random_numbers, RELU),
        (branches_on_shape, RELU),
        (branches_on_none, RELU),
        (branches_on_an_attribute_of_a_tensor, RELU),
        (method_branches_on_none, RELU),
        (method_gets_a_constant_none, RELU),
        (callee_fills_a_list, RELU),
        (passes_pytorch_a_list, RELU),
        (increments_a_number, RELU),
        (raises_a_negative_number, RELU),
        (reads_a_global, RELU),
        (keeps_notes, RELU),
        (counts_calls, RELU),
        (stops_gradients, None),
        (matches_a_result, RELU),
        (loops_over_layers, RELU),
        (closure_reads_the_result, None),
        (calls_its_base, RELU),
        (looks_at_its_variables, "untraced"),
        (looks_at_its_class, "untraced"),
        (method_looks_at_its_class, "untraced"),
        (adds_its_own_statistics, ADD_RELU),
        (shortcut_reads_the_statistics, ADD_RELU),
    ],
)
def test_fusion_keeps_the_meaning(forward, expected, monkeypatch):
    state = python_random.getstate()
    model, reference = pair(Custom(forward, add_optional=add_optional, class_name=class_name))
    report = lzt.report(model)
    assert python_random.getstate() == state
    assert ("untraced" if report.untraced else report.fused.get("bn1")) == expected

    for step in range(4):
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


class Stem(Block):
    """The work is in another method, as in torchvision's ResNet."""

    def forward(self, x):
        return self.run(x, factor=2)

    def run(self, x, factor=1, offset=0):
        return finish(self.relu(self.bn1(x))) * factor + offset


def finish(x):
    return x


def tripled(self, x, factor=1, offset=0):
    return 3 * self.bn1(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(sys.modules[__name__], "finish", torch.sin),
        lambda patch: patch.setattr(Stem, "forward", tripled),
        lambda patch: patch.setattr(Stem, "run", tripled),
        lambda patch: patch.setattr(Stem.run, "__code__", tripled.__code__),
        lambda patch: patch.setattr(Stem.run, "__defaults__", (1, 5)),
        lambda patch: patch.setattr(nn.ReLU, "forward", lambda _, x: x.tanh()),
        lambda patch: patch.setattr(nn.BatchNorm2d, "forward", lambda _, x: x.sin()),
        lambda patch: patch.setattr(nn.functional, "relu", lambda x, inplace: x.tanh()),
    ],
)
def test_code_that_changes_after_conversion_takes_effect(change, monkeypatch):
    model, reference = pair(Stem())
    assert relus_in(model, random(*IMAGES)) == 0
    change(monkeypatch)
    compare(model, reference, random(*IMAGES))


def test_the_kernels_give_way_to_a_forward_assigned_to_pytorchs_class(monkeypatch):
    model, reference = pair(nn.Tanh(), force=True)
    monkeypatch.setattr(nn.Tanh, "forward", nn.Sigmoid.forward)
    compare(model, reference, random(*IMAGES))
    assert "replaced" in lzt.report(model).fallbacks[""]


TAPPED = (Block, nn.BatchNorm2d)


def is_tapped(layer):
    return type(layer) in TAPPED or layer.__class__ is nn.MaxPool2d


class Tapping(nn.Sequential):
    def forward(self, x):
        total = 0
        for layer in self:
            x = layer(x)
            total = total + is_tapped(layer) * x.square().mean()
        return x * total


def test_modules_keep_a_class_that_a_forward_tests():
    model, reference = pair(Tapping(*small_network()))
    compare(model, reference, random(*IMAGES))
    report = lzt.report(model)
    others = [name for name, kind in report.swapped.items() if kind != "Conv2d"]
    assert others == ["2", "4.relu", "5", "6"]
    assert "exact class" in report.left["3"]
    with pytest.raises(ValueError, match=r"'1'.*exact class"):
        lzt.convert(model, sync_batch_norm=True)


def test_a_fused_module_may_use_any_name_for_its_own_members():
    def forward(self, x):
        return self._programs(self._original(self.relu(self.bn1(x)))) * self._drop_state()

    model = Custom(forward, _drop_state=lambda _: 2)
    model._original, model._programs = nn.Conv2d(8, 8, 1), nn.Sequential(nn.Tanh())
    model, reference = pair(model)
    assert lzt.report(model).fused == {"bn1": RELU}
    compare(model, reference, random(*IMAGES))


def test_a_subclass_made_after_conversion_keeps_its_methods():
    model, reference = pair(Stem())
    for module in (model, reference):
        module.__class__ = type("Later", (type(module),), {"run": tripled})
    compare(model, reference, random(*IMAGES))


def test_a_submodule_may_change_its_caller_midway():
    def forward(self, x):
        return self.relu(self.bn1(self.conv1(x)))

    models = pair(Custom(forward))
    for owner in models:
        owner.conv1.register_forward_hook(lambda *_, to=owner: setattr(to, "relu", nn.Tanh()))
    compare(*models, random(*IMAGES))


def test_a_source_file_that_changed_is_not_used(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def forward(self, x):\n    return self.relu(self.bn1(x)) * 2\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(edited := importlib.util.module_from_spec(spec))
    path.write_text(path.read_text().replace("2", "3"))
    model, reference = pair(Custom(edited.forward))
    compare(model, reference, random(*IMAGES))
    assert "source" in lzt.report(model).untraced[""]


def test_a_fused_relu_passes_the_gradient_of_nan():
    source, addend = random(*IMAGES), random(*IMAGES)
    source[0, 0, 0, :2] = addend[1, 2, 3, 4] = torch.nan
    state = torch.zeros_like(source[0, :, 0, 0]), torch.ones_like(source[0, :, 0, 0])
    ours = lzt.functional
    for fused, plain in (
        (lambda x, _: ours.batch_norm_relu(x, *state), lambda y, _: y.relu()),
        (lambda x, z: ours.batch_norm_add_relu(x, z, *state), lambda y, z: (y + z).relu()),
    ):
        inputs = [tensor.clone().requires_grad_() for tensor in (source, addend)]
        wide = [tensor.double().requires_grad_() for tensor in (source, addend)]
        results = fused(*inputs), plain(wide[0] / (1 + 1e-5) ** 0.5, wide[1])
        torch.testing.assert_close(results[0], results[1].float(), equal_nan=True)
        for result in results:
            result.sum().backward()
        assert inputs[0].grad[0, 0, 0, 0] > 0
        for mine, other in zip(inputs, wide, strict=True):
            assert_close(mine.grad, other.grad)


class Negate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return -x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def branches_on_values(self, x):
    y = self.bn1(x)
    if x.sum() > 0:
        y = y + x
    return self.relu(y)


def calls_many_things(self, x):
    y = self.bn1(x).relu().view(x.shape[0], -1).view_as(x)
    parts, negate = [y.sin()], self.negate(y)
    parts.append(Negate.apply(y) * math.sqrt(x.size(1)) + negate)
    z = self.bn2(torch.ops.aten.add(*parts).to(dtype=x.dtype))
    z += self.conv1.weight.data.sum() * x[:, :].float().to(x.dtype) * int(len(parts) > 1)
    return nn.functional.relu(z, inplace=True).flatten(1).relu()


def test_fused_classes_do_not_share_the_compilers_limit_of_graphs():
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=1):
        for forward in (shared_layer, addend_comes_first):
            model, reference = pair(Custom(forward))
            compiled = torch.compile(model, backend="eager", fullgraph=True)
            compare(compiled, reference, random(*IMAGES))


@pytest.mark.parametrize("forward", [adds_its_own_statistics, branches_on_values])
def test_compiling_keeps_the_meaning(forward):
    torch.compiler.reset()
    model, reference = pair(Custom(forward))
    compare(torch.compile(model, backend="aot_eager"), reference, random(*IMAGES))


def test_the_compiler_follows_a_rewritten_forward_in_one_graph():
    torch.compiler.reset()
    model, reference = pair(Custom(calls_many_things))
    model.negate = reference.negate = torch.neg
    compare(torch.compile(model, backend="eager", fullgraph=True), reference, random(*IMAGES))
    assert lzt.report(model).fused["bn1"] == RELU
