"""The layouts in which segments give their results."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Mapping, Sequence

import torch
from torch.fx import Node

from ..._graph.places import channels_last
from .layouts import Layout, Promises
from .translation import first_of, is_view, layouts_in, name_of

_CONVOLUTIONS = ("aten.convolution.default", "aten.convolution_backward.default")
_ALIASES = ("aten.alias.default", "aten.detach.default")
# The views that any dense tensor allows.
_TURNS = (*_ALIASES, "aten.permute.default", "aten.t.default", "aten.transpose.int")


def _is_image(layout: Layout) -> bool:
    """One pixel is channels-last only by chance, as are the statistics of a layer norm."""
    return math.prod(layout.shape[2:]) > 1 and layout.strides[1] == 1 < layout.shape[1]


class Arrangement:
    """A result lies as promised if PyTorch or the caller sees it. Otherwise an image that comes
    from a convolution stays channels-last.

    `given` has the layouts of the graph's inputs, `by_pytorch` the nodes that it runs, and
    `visible` the outputs that are more than saved for the backward pass.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        promises: Promises,
        given: Mapping[Node, Layout],
        by_pytorch: Collection[Node],
        visible: Collection[Node],
    ) -> None:
        self._promises, self._by_pytorch, self._visible = promises, by_pytorch, visible
        # The rank of each node that is channels-last if nothing else is asked of it.
        self._images = {
            node: len(layout.shape) for node, layout in given.items() if _is_image(layout)
        }
        for node in nodes:
            if node.op == "call_function" and node not in by_pytorch:
                self._follow(node)

    def _follow(self, node: Node) -> None:
        if is_view(node) and name_of(node) not in _ALIASES:
            return
        result = node.meta.get("val")
        results = result if isinstance(result, list | tuple) else [result]
        rank = next((x.ndim for x in results if isinstance(x, torch.Tensor)), 0)
        is_gradient_of_weights = (
            node.target is operator.getitem
            and node.args[1] == 1
            and name_of(first_of(node)) in _CONVOLUTIONS
        )
        follows = any(self._images.get(source) == rank for source in node.all_input_nodes)
        if rank > 2 and (follows or name_of(node) in _CONVOLUTIONS) and not is_gradient_of_weights:
            self._images[node] = rank

    def layout_of(self, node: Node) -> Layout:
        """For the result of one of our nodes."""
        (layout,) = layouts_in(self._promises[node])
        if node in self._images and not self._is_seen(node):
            return layout.arranged(channels_last(len(layout.shape)))
        return layout

    def _is_seen(self, node: Node) -> bool:
        return node in self._visible or any(
            name_of(user) not in _TURNS or self._is_seen(user)
            for user in node.users
            if user in self._by_pytorch and user.op != "output"
        )
