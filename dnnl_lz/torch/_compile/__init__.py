"""The backend ``dnnl_lz`` of torch.compile.

AOTAutograd traces graphs of ATen's operators. For each set of shapes, a `Plan` cuts one into
segments, which become programs of the graph layer, and the nodes between them, which PyTorch runs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch._inductor import config as inductor_config
from torch.fx import GraphModule

from ..._base import checks
from .compiled import Compiled
from .decompositions import decompositions
from .pairing import pair_passes
from .repeats import merge_repeats
from .whole_attention import keep_attention_whole

__all__ = ["backend"]


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What the entry point names. The one option, "freeze", makes parameters constants."""
    if mode is not None:
        raise ValueError(f"the backend dnnl_lz has no modes; got mode={mode!r}")
    given = {"freeze": bool(inductor_config.freezing), **(options or {})}
    freezes = checks.flag("freeze", given.pop("freeze"))
    if given:
        raise ValueError(f"the backend dnnl_lz has only the option 'freeze'; got {list(given)}")
    visible: int | None = None

    def partition(joint: GraphModule, inputs: Any, **others: Any) -> tuple[GraphModule, ...]:
        nonlocal visible
        visible = others["num_fwd_outputs"]
        merge_repeats(joint, others["num_fwd_outputs"])
        pair_passes(joint)
        return default_partition(joint, inputs, **others)

    def forward(graph: GraphModule, _: Any) -> Compiled:
        # No saved tensor is ever overwritten, so any backward pass may retain its graph.
        (_facts().bw_donated_idxs or []).clear()
        return Compiled(graph, "forward", visible=visible)

    keep_attention_whole(module)
    return aot_autograd(
        inference_compiler=lambda graph, _: Compiled(
            graph, "inference", frozen=_unchanged_parameters() if freezes else ()
        ),
        fw_compiler=forward,
        bw_compiler=lambda graph, _: Compiled(graph, "backward"),
        partition_fn=partition,
        decompositions=decompositions(),
    )(module, example_inputs)


def _facts() -> Any:
    """What AOTAutograd knows of the graph being compiled."""
    return torch._guards.TracingContext.get().fw_metadata


def _unchanged_parameters() -> list[int]:
    """The positions of the parameters and buffers that the graph being compiled only reads."""
    facts = _facts()
    changed = facts.mutated_inp_runtime_indices
    return [position for position in facts.static_input_indices if position not in changed]
