"""The forward pass: for each layer, one product for the inputs of all times, then the steps."""

from __future__ import annotations

from ... import dtypes
from ..core.builder import Builder, Unsuitable
from ..core.space import Operand
from ..movement.weighted_sum import Arithmetic, add_up, terms_of
from . import parameters
from .products import by_direction, input_rows, multiply, read_joined
from .steps import Phase, Steps
from .storage import Kept, Memory, Workspace, output_of
from .views import expanded, flat, indexed, layer_of


def forward(steps: Steps, builder: Builder) -> None:
    """The plan of RNNForward."""
    net, scratch, workspace = steps.net, Memory.of_scratch(builder), None
    if net.training:
        workspace = Workspace.of(builder.target, net, builder)
        is_aligned = builder.is_aligned(builder.operand("workspace"))
        if steps.is_fused and builder.target.has_teams and not is_aligned:
            raise Unsuitable("an argument does not start on a multiple of 16 bytes")
        outputs = workspace.outputs
    else:
        # A layer's steps start when its input has been read, so they can write over it.
        outputs = [output_of(scratch, net, 0)] * (net.layers - 1) if net.layers > 1 else []
    sequences = [builder.operand("src_layer"), *outputs, builder.operand("dst_layer")]
    for layer in range(net.layers):
        with builder.temporaries():
            kept = workspace.kept[layer] if workspace else Kept.of(scratch, net)
            _layer(builder, steps, layer, kept, *sequences[layer : layer + 2])


def _layer(
    builder: Builder, steps: Steps, layer: int, whole: Kept, src: Operand, dst: Operand
) -> None:
    net, kept = steps.net, whole.from_time_zero(steps.net)
    bias, gates = layer_of(builder.optional("bias"), layer), net.cell.gates
    with builder.temporaries():
        multiply(
            builder,
            flat(kept.gates, 1),
            input_rows(builder, net, layer, src),
            parameters.layer_weights(builder, net, layer),
            bias and expanded(read_joined(builder, bias.sliced(1, 0, gates), 1), 1),
        )

    extra = layer_of(builder.optional("weights_peephole"), layer)
    if bias and net.cell.biases > gates:
        extra = bias.sliced(1, gates, gates + 1)
    output = by_direction(net, layer, dst)
    if net.adds(layer):
        output = Memory.of_scratch(builder).rows(dtypes.F32, *output.shape)
    arrays = {
        **vars(kept),
        **parameters.end_states(builder, layer),
        "output": output,
        "extra": parameters.per_unit(extra),
        "attention": parameters.attention(builder),
    }
    operands = [operand for operand in (kept.states, kept.inner) if operand]
    weights = parameters.step_weights(builder, net, layer)
    steps.ready(builder, whole.states, whole.inner)
    steps.launch(builder, arrays, list(map(Phase, operands, weights)))
    if net.adds(layer) and dst.size:
        both = [indexed(output, 0, direction) for direction in range(net.directions)]
        add_up(builder, [dst], terms_of(both, [1.0, 1.0]), Arithmetic())
