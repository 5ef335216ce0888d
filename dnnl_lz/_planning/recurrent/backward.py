"""The backward pass: for each layer the steps, then products and sums over all times at once."""

from __future__ import annotations

from dataclasses import dataclass

from ... import dtypes
from ..core.builder import CPU_WIDTH, Builder
from ..core.contracts import Call, code, limit
from ..core.space import Operand, axes_of, ceil_div
from ..matrix.product import transposed
from ..movement.weighted_sum import fill
from ..reduction.reduction import sum_axes
from . import parameters
from .network import Network
from .products import by_direction, input_rows, multiply, write_joined
from .steps import Phase, Steps
from .storage import Kept, Memory, Workspace
from .views import expanded, flat, indexed, layer_of, split

_PEEPHOLE_CARRIES = code("rnn_backward", "PEEPHOLE_CARRIES")
_PEEPHOLES = limit("rnn_backward", "PEEPHOLES")


@dataclass(frozen=True)
class Gradients:
    """What the steps of a layer leave, by the names of spirv/common/rnn.h."""

    diff_gates: Operand
    diff_hidden: Operand
    inner: Operand | None
    carries: Operand

    @classmethod
    def of(cls, memory: Memory, net: Network, dtype: dtypes.DType) -> Gradients:
        """Those that are multiplied have `dtype`."""

        def array(length: int) -> Operand:
            return memory.rows(dtype, net.directions, net.steps, net.rows, length)

        first, *second = net.phases(backward=True)
        gates = array(net.cell.gates * net.units)
        hidden = array(first.depth) if net.cell.kind.endswith("GRU") else gates
        shape = net.directions, _PEEPHOLE_CARRIES + _PEEPHOLES, net.rows, max(net.units, net.width)
        inner = array(second[0].depth) if second else None
        return cls(gates, hidden, inner, memory.rows(dtypes.F32, *shape))


def backward(steps: Steps, builder: Builder) -> None:
    """The plan of RNNBackward."""
    net, scratch = steps.net, Memory.of_scratch(builder)
    workspace = Workspace.of(builder.target, net, builder)
    src = _without_padding(builder, expanded(builder.operand("src_layer"), 0))
    inputs = [indexed(src, 0, 0), *workspace.outputs]
    diffs = [builder.operand("diff_src_layer"), builder.operand("diff_dst_layer")]
    if net.layers > 1:
        between = scratch.rows(dtypes.F32, net.steps, net.rows, net.output_channels(0))
        diffs[1:1] = [between] * (net.layers - 1)
    attention_terms = None
    if net.cell.has_attention:
        shape = net.layers, net.directions, net.steps, net.rows, net.units
        attention_terms = scratch.rows(dtypes.F32, *shape)

    for layer in reversed(range(net.layers)):
        with builder.temporaries():
            kept = workspace.kept[layer].from_time_zero(net)
            left = Gradients.of(scratch, net, kept.states.dtype)
            arrays = {
                **vars(kept),
                **vars(left),
                **parameters.end_states(builder, layer, "diff_"),
                "output": by_direction(net, layer, diffs[layer + 1]),
                "extra": parameters.per_unit(layer_of(builder.optional("weights_peephole"), layer)),
                "attention": parameters.attention(builder),
                "diff_attention": layer_of(attention_terms, layer),
            }
            with builder.temporaries():
                weights = map(transposed, parameters.step_weights(builder, net, layer))
                operands = [operand for operand in (left.diff_hidden, left.inner) if operand]
                steps.ready(builder, *operands)
                steps.launch(builder, arrays, list(map(Phase, operands, weights)))
            _diff_input(builder, net, layer, flat(left.diff_gates, 1), diffs[layer])
            _diff_weights(builder, net, layer, inputs[layer], kept, left)
            _diff_per_unit(builder, net, layer, left)
    if attention_terms and attention_terms.size:
        dst = expanded(expanded(builder.operand("diff_augru_attention"), 0), 0)
        sum_axes(builder, dst, attention_terms, (0, 1, 4))


def _without_padding(builder: Builder, src: Operand) -> Operand:
    """`src` [D, T, N, channels], with zeros past each sequence's length."""
    lengths = builder.optional("lengths")
    if not (lengths and src.size):
        return src
    dst = Memory.of_scratch(builder).rows(src.dtype, *src.shape)
    for direction in range(src.shape[0]):
        _mask(builder, indexed(dst, 0, direction), indexed(src, 0, direction), lengths)
    return dst


def _mask(builder: Builder, dst: Operand, src: Operand, lengths: Operand) -> None:
    steps, rows, channels = src.shape
    share = builder.by_schedule(cpu=channels, gpu=1)
    parts = ceil_div(channels, share)
    params = {
        **axes_of(parts=parts, rows=rows),
        **dict(zip(("time_step", "row_step", "channel_step"), src.strides, strict=True)),
        "steps": steps,
        "channels": channels,
        "share": share,
        "lengths_step": lengths.strides[0],
        "pitch": dst.strides[1],
    }
    constants = {"SIZE": src.dtype.itemsize, "LANES": builder.by_schedule(cpu=CPU_WIDTH, gpu=1)}
    call = Call(constants, params, {"dst": dst, "src": src, "lengths": lengths})
    builder.launch_items("rnn_mask", call, steps * rows * parts, 2 * src.nbytes)


def _diff_input(
    builder: Builder, net: Network, layer: int, diff_gates: Operand, dst: Operand
) -> None:
    with builder.temporaries():
        weights = transposed(parameters.layer_weights(builder, net, layer))
        if layer and not net.merges(layer - 1):
            multiply(builder, input_rows(builder, net, layer, dst), diff_gates, weights)
            return
        factors = [
            (diff_gates.sliced(0, n, n + 1), weights.sliced(0, n, n + 1))
            for n in range(net.directions)
        ]
        other = None
        if factors[1:]:
            other = Memory.of_scratch(builder).rows(
                dtypes.F32, 1, net.steps * net.rows, dst.shape[2]
            )
            multiply(builder, other, *factors[1])
        with write_joined(builder, dst, 0) as rows:
            multiply(builder, expanded(rows, 0), *factors[0], other)


def _diff_weights(
    builder: Builder, net: Network, layer: int, src: Operand, kept: Kept, left: Gradients
) -> None:
    def product(dst: Operand, rows: Operand, diff: Operand) -> None:
        multiply(builder, dst, transposed(rows), flat(diff, 1))

    whole, channels = (
        indexed(builder.operand("diff_weights_layer"), 0, layer),
        net.input_channels(layer),
    )
    fill(builder, whole.sliced(1, channels, whole.shape[1]), 0.0)
    with builder.temporaries(), write_joined(builder, whole.sliced(1, 0, channels), 2) as dst:
        product(dst, input_rows(builder, net, layer, src), left.diff_gates)
    with write_joined(builder, indexed(builder.operand("diff_weights_iter"), 0, layer), 2) as dst:
        columns = left.diff_hidden.shape[3]
        with builder.temporaries():
            # States are carried through the padding, where `inner` and the gradients are 0.
            states = _without_padding(builder, kept.states)
            product(dst.sliced(2, 0, columns), flat(states, 1), left.diff_hidden)
        if kept.inner and left.inner:
            projection = layer_of(builder.optional("diff_weights_projection"), layer)
            second = projection or dst.sliced(2, columns, dst.shape[2])
            product(second, flat(kept.inner, 1), left.inner)


def _diff_per_unit(builder: Builder, net: Network, layer: int, left: Gradients) -> None:
    """The gradients of the bias and of the peepholes."""

    def add_up(dst: Operand, terms: Operand, axis: int) -> None:
        with builder.temporaries():
            if net.steps * net.rows:
                sum_axes(builder, expanded(dst, axis), terms, (axis,))
            else:
                fill(builder, dst, 0.0)

    gates = net.cell.gates
    if bias := layer_of(builder.optional("diff_bias"), layer):
        add_up(bias.sliced(1, 0, gates), split(flat(left.diff_gates, 1), 2, gates), 1)
        if net.cell.biases > gates:
            candidate = split(flat(left.diff_hidden, 1), 2, gates).sliced(2, gates - 1, gates)
            add_up(bias.sliced(1, gates, gates + 1), candidate, 1)
    if peepholes := layer_of(builder.optional("diff_weights_peephole"), layer):
        sums = left.carries.sliced(1, _PEEPHOLE_CARRIES, _PEEPHOLE_CARRIES + _PEEPHOLES)
        add_up(peepholes, sums.sliced(3, 0, net.units), 2)
