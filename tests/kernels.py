"""Which of the shipped kernels a tour of all primitives must launch."""

from dnnl_lz._kernels import manifest
from dnnl_lz._planning.matrix import blocked, tiled

# These run outside a primitive's own plan.
_HELPERS = {"matmul_pack", "matmul_probe"}
_UNITS = {
    "cpu": {None: "matmul_blocked", **dict.fromkeys(blocked.INSTRUCTIONS, "matmul_x86")},
    "gpu": {None: "matmul_tiled", **{name: unit.kernel for name, unit in tiled.UNITS.items()}},
}


def reachable(target):
    """All but the products of the units that `target` lacks."""
    own = _UNITS[target.schedule].items()
    usable = {kernel for name, kernel in own if name is None or target.can_use(name)}
    units = {kernel for schedule in _UNITS.values() for kernel in schedule.values()}
    return set(manifest.kernels()) - _HELPERS - units | usable
