"""Checks what a model is fed against what its file declares."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .._base import foreign
from .._graph.ir import Array
from .._runtime.memory import Memory
from ..engine import Engine
from ._network import Argument, Network

Feed = Array | Memory


def checked(network: Network, engine: Engine, feeds: Mapping[str, object]) -> dict[str, Feed]:
    """`feeds` as arrays and Memory, in the order of the model's inputs."""
    if not isinstance(feeds, Mapping):
        raise TypeError(f"the feeds must map names to arrays; got {type(feeds).__name__}")
    inputs = {given.name: given for given in network.inputs}
    needed = [name for name in inputs if name not in network.weights]
    if unknown := [name for name in feeds if name not in inputs]:
        raise ValueError(f"the model has no input {unknown[0]!r}; its inputs are {needed}")
    if absent := [name for name in needed if name not in feeds]:
        raise ValueError(f"the inputs {absent} are not fed")
    return {name: _feed(inputs[name], engine, feeds[name]) for name in inputs if name in feeds}


def _feed(declared: Argument, engine: Engine, given: object) -> Feed:
    name = f"the input {declared.name!r}"
    if isinstance(given, Memory):
        if given.engine is not engine:
            raise ValueError(f"{name} is Memory of another engine than the model's")
        feed: Feed = given
    else:
        foreign.check_plain(name, given)
        feed = np.asarray(given)
        if not feed.dtype.isnative:
            feed = feed.astype(feed.dtype.newbyteorder("="))
    if feed.dtype != declared.dtype:
        raise TypeError(f"{name} must be {declared.dtype}; got {feed.dtype}")
    if declared.shape is not None:
        pairs = zip(declared.shape, feed.shape, strict=False)
        differs = any(isinstance(fixed, int) and fixed != n for fixed, n in pairs)
        if differs or len(declared.shape) != len(feed.shape):
            raise ValueError(f"{name} must have the shape {declared.shape}; got {list(feed.shape)}")
    return feed
