"""The same recurrent networks through PyTorch, through the real oneDNN and through ours."""

import itertools

import numpy as np
import pytest

from dnnl_lz._check.networks import network
from dnnl_lz._reference import Estimate, assert_within
from tests.primitives.checks import check_rnn
from tests.primitives.harness import generator
from tests.tools import require_module

from .onednn_agreement import SLACK, assert_agree

pytestmark = pytest.mark.differential

SHAPE = (5, 7, 11)
OF_LSTM = ("bias", "src_iter", "src_iter_c")
IN_PYTORCH = {
    "tanh": ("vanilla", {}),
    "relu": ("vanilla", {"activation": "relu"}),
    "gru": ("lbr_gru", {}),
    "lstm": ("lstm", {}),
    "projected": ("lstm", {"projection": 20}),
}
IN_ONEDNN = {
    **{cell: (cell, {}) for cell in ("vanilla", "gru", "lbr_gru")},
    "leaky": ("vanilla", {"activation": "relu", "alpha": 0.25}),
    "logistic": ("vanilla", {"activation": "logistic"}),
    "lstm": ("lstm", {"having": OF_LSTM}),
    "peephole": ("lstm", {"having": (*OF_LSTM, "weights_peephole")}),
    "projected": ("lstm", {"having": (*OF_LSTM, "weights_peephole"), "projection": 11}),
}


def through_pytorch(torch, problem, arrays):
    """The outputs and the gradients, from its modules in float64 on packed sequences."""
    cell, both = problem["cell"], problem["direction"] != "left2right"
    layers, directions, width, gates, units = arrays["weights_iter"].shape
    t = {name: torch.tensor(np.asarray(array, float)) for name, array in arrays.items()}
    leaves = {
        k: v.requires_grad_() for k, v in t.items() if k.startswith(("src", "weights", "bias"))
    }
    own = {"nonlinearity": problem.get("activation", "tanh")} if cell == "vanilla" else {}
    own |= {"proj_size": width} if width != units else {}
    kind = getattr(torch.nn, {"vanilla": "RNN", "lstm": "LSTM", "lbr_gru": "GRU"}[cell])
    module = kind(SHAPE[2], units, layers, bidirectional=both, dtype=torch.float64, **own)
    order, weights = [1, 0, 2] if gates == 3 else list(range(gates)), {}
    for at in itertools.product(range(layers), range(directions)):
        end, bias = f"l{at[0]}{'_reverse' * at[1]}", t["bias"][at]
        channels = directions * width if at[0] else SHAPE[2]
        weights[f"weight_ih_{end}"] = t["weights_layer"][at][:channels, order].flatten(1).T
        weights[f"weight_hh_{end}"] = t["weights_iter"][at][:, order].flatten(1).T
        weights[f"bias_ih_{end}"] = bias[order].flatten()
        recurrent = [0 * bias[:2], bias[3:]] if gates == 3 else [0 * bias]
        weights[f"bias_hh_{end}"] = torch.cat(recurrent).flatten()
        if width != units:
            weights[f"weight_hr_{end}"] = t["weights_projection"][at].T
    rnn, states = torch.nn.utils.rnn, [t[k].flatten(0, 1) for k in OF_LSTM[1:] if k in t]
    packed = rnn.pack_padded_sequence(t["src_layer"], t["lengths"].long(), enforce_sorted=False)
    dst, final = torch.func.functional_call(
        module, weights, (packed, tuple(states) if cell == "lstm" else states[0])
    )
    outputs = {"dst_layer": rnn.pad_packed_sequence(dst, total_length=SHAPE[0])[0]}
    for name, state in zip(
        ("dst_iter", "dst_iter_c"), final if cell == "lstm" else [final], strict=False
    ):
        outputs[name] = state.unflatten(0, (layers, directions))
    sum((value * t[f"diff_{name}"]).sum() for name, value in outputs.items()).backward()
    outputs |= {f"diff_{name}": leaf.grad for name, leaf in leaves.items()}
    return {name: value.detach().numpy() for name, value in outputs.items()}


@pytest.mark.quick(1)
@pytest.mark.parametrize("direction", ["left2right", "bidirectional_concat"])
@pytest.mark.parametrize("kind", IN_PYTORCH)
def test_pytorch(engine, kind, direction):
    torch, (cell, options) = require_module("torch"), IN_PYTORCH[kind]
    having = (*OF_LSTM[: 2 + (cell == "lstm")], "lengths")
    stack = {"layers": 2, "direction": direction, "merge_layers": True}
    problem = network(cell, "f32", SHAPE, 83, having=having, **stack, **options)
    lengths = np.int32([5, 1, 3, 2, 5, 4, 1])
    trial = check_rnn(engine, **problem, given={"lengths": lengths}, backward=True)
    inputs = {name: array for name, array in trial.inputs.items() if name != "workspace"}
    theirs = through_pytorch(torch, problem, inputs)
    assert theirs.keys() == trial.expected.keys()
    for name, (value, error) in trial.expected.items():
        np.testing.assert_allclose(value, theirs[name], rtol=1e-10, atol=1e-12, err_msg=name)
        assert_within(trial.results[name], Estimate(theirs[name], error), name)


def assert_onednn_agrees(engine, peer, problem):
    trial = check_rnn(engine, **problem, backward=True)
    options = {k: problem[k] for k in ("direction", "activation", "alpha") if k in problem}
    assert_agree(trial, peer("recurrent", trial.inputs, problem["cell"], trial.descs, **options))


@pytest.mark.quick(1)
@pytest.mark.parametrize(
    "direction", ["left2right", "right2left", "bidirectional_concat", "bidirectional_sum"]
)
@pytest.mark.parametrize("kind", IN_ONEDNN)
def test_onednn(engine, peer, kind, direction):
    cell, options = IN_ONEDNN[kind]
    units = 19 if "projection" in options else SHAPE[2]
    problem = network(cell, "f32", SHAPE, units, layers=2, direction=direction, **options)
    assert_onednn_agrees(engine, peer, problem)


@pytest.mark.long
@pytest.mark.parametrize("cell", ["augru", "lbr_augru"])
def test_onednn_with_attention(engine, peer, cell):
    """It has those cells in one layer and direction.

    Its own gradients of them, in 3.13, are not those of its forward pass. So ours are held to the
    differences of that pass.
    """
    trial = check_rnn(engine, **network(cell, "f32", SHAPE, SHAPE[2]), backward=True)
    forward = trial.steps[0].primitive

    def outputs(**changed):
        return peer("recurrent", trial.inputs | changed, cell, trial.descs)

    def loss(**changed):
        theirs = outputs(**changed)
        return sum(dot(theirs[name], trial.inputs[f"diff_{name}"]) for name in results)

    def dot(a, b):
        return np.vdot(np.float64(a), np.float64(b))

    results, step = ("dst_layer", "dst_iter"), 0.01
    for name in results:
        value, error = trial.expected[name]
        assert_within(outputs()[name], Estimate(value, SLACK * error), f"oneDNN's {name}")
    for name in forward.inputs:
        x, gradient = trial.inputs[name], trial.results[f"diff_{name}"]
        way = generator(name).normal(size=x.shape) + gradient / gradient.std()
        way /= np.linalg.norm(way)
        change = loss(**{name: x + step * way}) - loss(**{name: x - step * way})
        assert dot(gradient, way) == pytest.approx(change / (2 * step), rel=1e-3), name
