"""Random programs as the `forward` of a model, converted and not."""

import contextlib
import copy
import importlib.util
import random as python_random
import textwrap

import pytest

from tests.torch.support import assert_close, assert_same_state, lzt, nn, random, randomize, torch

pytestmark = pytest.mark.differential
PROGRAMS = 240

# In these templates, {v} is a variable, {e} an expression, {n} a batch norm and {b} a block.
NORMS = ["self.bn1", "self.bn2", "self.tail", "self.twin"]
RELUS = [
    *("self.relu({})", "self.relu_({})", "torch.relu({})", "F.relu({}, inplace=True)"),
    *("({}).relu()", "({}).relu_()", "self.skip({}).relu()"),
]
EXPRESSIONS = [
    *("{v}", "{v}", "{n}({v})", "{n}({e})", "{n}({v}) + {e}", "{e} + {n}({v})"),
    *("torch.add({e}, {e})", "({n}({v})).add_({e})", "({e}).add({v})", "({e}) * 0.5", "{e} + 1"),
    *("self.linear({e})", "self.shortcut({v})", "self.meddler({v})", "self.method({e}, {v})"),
    *("self.statistic + {e}", "{e} + self.bn1.running_mean", "({e} if self.flag else {e})"),
    *("[{e}, {e}][1]", "torch.add(*({e}, {v}))", "(lambda: {v})()", "({v} := {e})"),
]
STATEMENTS = [
    *["{v} = {e}", "{v} = {n}({v})", "{v} += {e}", "{v} = {v} + {v}"] * 4,
    *("{v}, {v} = {e}, {e}", "{e}", "{v}.mul_(0.5)", "self.flag = not self.flag", "pass"),
    *("self.bn1.train(self.flag)", "self.seen.append({v})", "self.seen.append({v}.sum())"),
    *("if self.flag:\n{b}", "if self.nothing is None:\n{b}\nelse:\n{b}", "if {v}.sum() > 0:\n{b}"),
    *("if self.flag:\n    return {e}", "for _ in range(2):\n{b}", "with torch.no_grad():\n{b}"),
    "for layer in self.layers:\n    {v} = layer({v})",
    "for layer in self.layers:\n{b}\n    if self.flag:\n        break\n{b}",
    "for layer in self.restless:\n{b}",
    "try:\n{b}\n    self.missing\nexcept AttributeError:\n{b}",
    "match {v}, {e}:\n    case (torch.Tensor() as {v}, _):\n        pass",
]


class Writer(python_random.Random):
    def fill(self, template, depth):
        head, *parts = template.split("{")
        makers = {"e": self.expression, "b": self.block, "v": lambda _: self.choice("abc")}
        makers["n"] = lambda _: self.choice(NORMS)
        return head + "".join(makers[part[0]](depth + 1) + part[2:] for part in parts)

    def expression(self, depth):
        text = self.fill(self.choice(EXPRESSIONS[: None if depth < 3 else 3]), depth)
        return self.choice(RELUS).format(text) if self.random() < 0.4 else text

    def block(self, depth):
        count = self.randint(1, 2 if depth else 5)
        lines = [self.choice(STATEMENTS[: 20 if depth > 1 else None]) for _ in range(count)]
        if self.random() < 0.6:  # A residual block, with anything in the middle.
            name, relu = self.choice("abc"), self.choice(RELUS)
            ending = [f"{name} += {{v}}", f"{self.choice('abc')} = {relu.format(name)}"]
            lines = [*lines[1:], f"{name} = {{n}}({{v}})", lines[0], *ending]
        return textwrap.indent("\n".join(self.fill(line, depth) for line in lines), "    ")

    def forward(self, number):
        body, result = self.block(0), self.fill(self.choice(["{e}", "{v}", "a - b - c"]), 0)
        return f"def forward_{number}(self, a, b, c):\n{body}\n    return {result}\n"


class Meddler(nn.Module):
    def forward(self, x):
        return x.mul_(1.25)


class Restless:
    def __init__(self, layer):
        self.layer = layer

    def __iter__(self):
        for _ in range(2):
            yield self.layer.train(not self.layer.training)


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn1, self.bn2, self.twin = nn.BatchNorm1d(8), nn.BatchNorm1d(8), nn.BatchNorm1d(8)
        self.relu, self.relu_, self.skip = nn.ReLU(), nn.ReLU(inplace=True), nn.Identity()
        self.linear, self.meddler = nn.Linear(8, 8), Meddler()
        self.tail = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
        self.shortcut = nn.Sequential(nn.Linear(8, 8), self.bn2)
        self.layers = nn.ModuleList([nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU()])
        self.flag, self.nothing, self.seen, self.restless = True, None, [], Restless(self.bn2)

    @property
    def statistic(self):
        return self.bn2.running_mean.clone()

    def method(self, first, second):
        return self.bn2(first) + second


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Each has a file, as fusion reads the source."""
    folder, found = tmp_path_factory.mktemp("forwards"), []
    for number in range(PROGRAMS):
        path = folder / f"forward_{number}.py"
        path.write_text(
            "import torch\nimport torch.nn.functional as F\n" + Writer(number).forward(number)
        )
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        found.append((getattr(module, path.stem), path))
    return found


def run(model, sources, dtype, differentiate):
    """All that a call leaves behind, and whether PyTorch could differentiate it."""
    model.twin.running_mean = model.bn1.running_mean
    leaves = [source.to(dtype, copy=True).requires_grad_() for source in sources]
    inputs = [leaf.clone() for leaf in leaves]
    result = model(*inputs)
    found = [result, *inputs, *model.seen]
    if differentiate is None:
        with contextlib.suppress(RuntimeError):  # The program overwrote what its gradient needs.
            result.sin().sum().backward()
            differentiate = True
        if not differentiate:
            model.zero_grad()
    elif differentiate:
        result.sin().sum().backward()
    return found + [leaf.grad for leaf in leaves if differentiate], bool(differentiate)


@pytest.mark.parametrize(
    ("dtype", "count", "tolerance"),
    # Fusion takes the same decisions in float64, where PyTorch computes and all must agree.
    [
        pytest.param(torch.float64, PROGRAMS, 1e-11, marks=pytest.mark.long),
        (torch.float32, 30, 2e-4),
    ],
)
def test_the_converted_model_does_what_the_original_does(
    programs, dtype, count, tolerance, monkeypatch
):
    layer, fusions = lzt._batch_norm_modules.BatchNormLayer, []
    normalize = layer._normalize

    def record(self, input, addend, relu):
        fusions.append((addend is not None, relu))
        return normalize(self, input, addend, relu)

    monkeypatch.setattr(layer, "_normalize", record)
    base = randomize(Base())
    for forward, path in programs[:count]:
        model = copy.deepcopy(base)
        model.__class__ = type("Generated", (Base,), {"forward": forward})
        reference = copy.deepcopy(model).double()
        lzt.convert(model.to(dtype))
        sources = [random(16, 8) for _ in range(3)]
        try:
            expected, differentiated = run(reference, sources, torch.float64, None)
            found, _ = run(model, sources, dtype, differentiated)
            for ours, theirs in zip(found, expected, strict=True):
                assert_close(ours, theirs, tolerance)
            assert_same_state(model, reference, tolerance)
        except Exception as error:
            error.add_note(path.read_text())
            raise
    assert fusions.count((False, True)) > count / 4
    assert fusions.count((True, True)) > count / 8
