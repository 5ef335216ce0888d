"""Concatenation in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.concat import Concat
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs


def calls(operation: Concat, case: Case, inputs: Inputs) -> list[onednn.Call]:
    return [onednn.concat(list(case.inputs.values()), case.dst).bind(srcs=inputs.values())]
