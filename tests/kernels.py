"""Which of the shipped kernels a tour of all primitives must launch."""

from dnnl_lz._kernels import manifest
from dnnl_lz._planning.matrix import blocked, tiled
from dnnl_lz._planning.norm import layer_norm_gpu

# These run outside a primitive's own plan.
_HELPERS = {"matmul_pack_nibbles", "matmul_probe"}
_UNITS = {
    "cpu": {None: "matmul_blocked", **dict.fromkeys(blocked.INSTRUCTIONS, "matmul_x86")},
    "gpu": {None: "matmul_tiled", **{name: unit.kernel for name, unit in tiled.UNITS.items()}},
}
_FURTHER = {"matmul_rows_mma": "mma", "matmul_wgmma": "wgmma", "convolution_wgmma": "wgmma"}
_FURTHER |= {"rnn_forward_mma": "mma", "rnn_backward_mma": "mma"}


def _lacking_for_attention(target):
    has = {f"attention_{name}": target.can_use(name) for name in (*tiled.UNITS, "wgmma")}
    has |= dict.fromkeys(("attention_blocked", "attention_rows"), target.has_simd)
    has["attention_x86"] = target.can_use("amx") or target.can_use("avx512_bf16")
    has["attention_tiled"] = target.has_teams
    has["attention_merge"] = target.has_teams or target.compute_units > 1
    return {kernel for kernel, is_usable in has.items() if not is_usable}


def reachable(target):
    """All but the products of the units that `target` lacks."""
    own = _UNITS[target.schedule].items()
    usable = {kernel for name, kernel in own if name is None or target.can_use(name)}
    units = {kernel for schedule in _UNITS.values() for kernel in schedule.values()}
    lacking = {kernel for kernel, name in _FURTHER.items() if not target.can_use(name)}
    units, usable = (
        kernels | {kernel.replace("matmul", "convolution") for kernel in kernels}
        for kernels in (units, usable)
    )
    lacking |= set() if target.has_simd else {"convolution_narrow"}
    lacking |= set() if target.has_teams else {"filter", "lrn_planes"}
    lacking |= set() if layer_norm_gpu.can_stream(target) else set(layer_norm_gpu.KERNELS)
    lacking |= _lacking_for_attention(target)
    lacking |= {"rnn_pack" if target.has_simd else "matmul_pack"}
    if target.emulates or not (target.can_use("amx") or target.can_use("avx512_bf16")):
        lacking |= {"rnn_forward_x86", "rnn_backward_x86"}
    return set(manifest.kernels()) - _HELPERS - lacking - units | usable
