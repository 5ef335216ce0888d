"""Changes of layout and type in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.reorder import Reorder
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, bind


def calls(operation: Reorder, case: Case, inputs: Inputs) -> list[onednn.Call]:
    return [bind(onednn.reorder(case.src, case.dst), inputs)]
