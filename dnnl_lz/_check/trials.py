"""One function per family, which pairs its primitives with their references and runs nothing.

Each takes an engine or a target, the primitive's own options, those of a Trial, and:

- `backward`, to check the gradients as well;
- `in_place`, where it is offered, to overwrite an input if the descriptors allow it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _reference as reference, primitives
from .._kernels.target import Target
from .._reference import Array, Estimates
from .._reference.elementwise import USE_DST
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import Sum
from ..primitives import Primitive
from . import guarded, networks, values
from .trial import Step, Trial

Home = Engine | Target

_DATA = ("values", "given", "offset")
_NORM_INPUTS = ("src", "mean", "variance", "scale", "shift")
_NORM_BACKWARD_INPUTS = ("src", "diff_dst", "mean", "variance", "scale")


def _split(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Takes the options called `names` out of `options`."""
    return {name: options.pop(name) for name in names if name in options}


def _post_ops(options: dict[str, Any]) -> Any:
    return options.get("post_ops") or ()


def _over(primitive: Primitive, output: str, source: str, wanted: bool) -> dict[str, str] | None:
    """The `in_place` that puts `output` over `source`, if that is wanted and they lie alike."""
    alike = wanted and primitive.outputs[output] == primitive.inputs[source]
    return {output: source} if alike else None


def _forward(
    primitive: Primitive,
    formula: Callable[..., Estimates],
    names: Sequence[str] = ("src",),
    in_place: bool = False,
    post_ops: Any = (),
) -> Step:
    return Step(primitive, formula, names, post_ops, _over(primitive, "dst", "src", in_place))


def _backward(
    primitive: Primitive,
    formula: Callable[..., Estimates],
    names: Sequence[str] = ("src", "diff_dst"),
    in_place: bool = False,
) -> Step:
    return Step(primitive, formula, names, (), _over(primitive, "diff_src", "diff_dst", in_place))


def lrn(
    home: Home, src: MemoryDesc, *, backward: bool = False, training: bool = False, **options: Any
) -> Trial:
    data = _split(options, *_DATA)
    forward = primitives.LRNForward(home, src, training=training, **options)
    trial = Trial(_forward(forward, partial(reference.lrn_forward, **options)), **data)
    if not backward:
        return trial
    formula = partial(reference.lrn_backward, **options)
    return trial.then(_backward(primitives.LRNBackward(forward), formula))


def batch_norm(
    home: Home,
    src: MemoryDesc,
    *,
    backward: bool = False,
    data_only: bool = False,
    overwrite: str | None = None,
    **options: Any,
) -> Trial:
    """`overwrite` names the input that dst replaces; diff_src then replaces diff_dst."""
    data = _split(options, *_DATA)
    forward = primitives.BatchNormForward(home, src, **options)
    relu = bool(options.get("fuse_relu") or options.get("fuse_add_relu"))
    eps, saved = _split(options, "eps"), {}

    def formula(**tensors: Any) -> Estimates:
        expected = reference.batch_norm_forward(**tensors, **eps, relu=relu)
        saved.update(expected)
        return expected

    def gradient(diff_dst: Array, **tensors: Any) -> Estimates:
        if relu:
            before_relu, error = saved["before_relu"]
            # Where rounding decides the mask, let either decision give the same gradient.
            diff_dst[abs(before_relu) < error] = 0
            tensors["mask"] = ~(before_relu <= 0)
        given = options.get("use_global_stats", False)
        return reference.batch_norm_backward(
            diff_dst=diff_dst, **tensors, **eps, use_global_stats=given
        )

    in_place = {"dst": overwrite} if overwrite else None
    names = (*_NORM_INPUTS, "addend")
    trial = Trial(Step(forward, formula, names, _post_ops(options), in_place), **data)
    if not backward:
        return trial
    primitive = primitives.BatchNormBackward(forward, data_only=data_only)
    in_place = {"diff_src": "diff_dst"} if overwrite else None
    return trial.then(Step(primitive, gradient, _NORM_BACKWARD_INPUTS, in_place=in_place))


def reduction(home: Home, src: MemoryDesc, algorithm: str, **options: Any) -> Trial:
    data = _split(options, *_DATA)
    if algorithm == "mul":
        data.setdefault("values", values.factors)
    primitive = primitives.Reduction(home, src, algorithm, **options)
    chosen = {"algorithm": algorithm, **_split(options, "axes", "p", "eps")}
    formula = partial(reference.reduction, **chosen)
    return Trial(_forward(primitive, formula, post_ops=_post_ops(options)), **data)


def pooling(
    home: Home, src: MemoryDesc, algorithm: str, *, backward: bool = False, **options: Any
) -> Trial:
    data = _split(options, *_DATA)
    options.setdefault("training", backward)
    forward = primitives.PoolingForward(home, src, algorithm, **options)
    window = _split(options, "kernel", "strides", "padding", "dilation", "ceil_mode")
    formula = partial(reference.pooling_forward, algorithm=algorithm, **window)
    trial = Trial(_forward(forward, formula, post_ops=_post_ops(options)), **data)
    if not backward:
        return trial
    formula = partial(reference.pooling_backward, algorithm=algorithm, **window)
    return trial.then(_backward(primitives.PoolingBackward(forward), formula))


def sum(
    home: Home,
    srcs: Sequence[MemoryDesc],
    *,
    scales: Sequence[float] | None = None,
    dst: MemoryDesc | None = None,
    overwrite: int | None = None,
    **data: Any,
) -> Trial:
    """`overwrite` is the number of the input that dst replaces."""
    primitive = primitives.Sum(home, srcs, scales=scales, dst=dst)
    in_place = None if overwrite is None else {"dst": f"srcs[{overwrite}]"}
    formula = partial(reference.weighted_sum, scales=scales)
    return Trial(Step(primitive, formula, ["srcs"], in_place=in_place), **data)


def reorder(home: Home, src: MemoryDesc, dst: MemoryDesc, **options: Any) -> Trial:
    data = _split(options, *_DATA)
    primitive = primitives.Reorder(home, src, dst, **options)
    # Its one post-op, a sum, comes before dst's scale and so is part of the formula.
    sums = _post_ops(options)
    sum_scale = sums[0].scale if sums else None
    formula = partial(reference.reorder, dst_dtype=dst.dtype, sum_scale=sum_scale)
    return Trial(Step(primitive, formula, [*primitive.inputs, *["dst"] * len(sums)]), **data)


def eltwise(
    home: Home,
    src: MemoryDesc,
    algorithm: str,
    *,
    backward: bool = False,
    in_place: bool = False,
    **options: Any,
) -> Trial:
    data = _split(options, *_DATA)
    forward = primitives.EltwiseForward(home, src, algorithm, **options)
    formula = partial(reference.eltwise_forward, algorithm=algorithm, **options)
    trial = Trial(_forward(forward, formula, in_place=in_place), **data)
    if not backward:
        return trial
    formula = partial(reference.eltwise_backward, algorithm=algorithm, **options)
    names = ("dst" if algorithm.endswith(USE_DST) else "src", "diff_dst")
    return trial.then(_backward(primitives.EltwiseBackward(forward), formula, names, in_place))


def binary(
    home: Home,
    src0: MemoryDesc,
    src1: MemoryDesc,
    algorithm: str,
    *,
    overwrite: str | None = None,
    **options: Any,
) -> Trial:
    """`overwrite` names the input that dst replaces."""
    data = _split(options, *_DATA)
    primitive = primitives.Binary(home, src0, src1, algorithm, **options)
    formula, names = partial(reference.binary, algorithm=algorithm), ("src0", "src1", "src2")
    in_place = {"dst": overwrite} if overwrite else None
    return Trial(Step(primitive, formula, names, _post_ops(options), in_place), **data)


def prelu(
    home: Home,
    src: MemoryDesc,
    weights: MemoryDesc,
    *,
    backward: bool = False,
    in_place: bool = False,
    **data: Any,
) -> Trial:
    forward = primitives.PReLUForward(home, src, weights)
    trial = Trial(_forward(forward, reference.prelu_forward, ("src", "weights"), in_place), **data)
    if not backward:
        return trial
    names = ("src", "weights", "diff_dst")
    return trial.then(_backward(primitives.PReLUBackward(forward), reference.prelu_backward, names))


def softmax(
    home: Home, src: MemoryDesc, *, backward: bool = False, in_place: bool = False, **options: Any
) -> Trial:
    data = _split(options, *_DATA)
    forward = primitives.SoftmaxForward(home, src, **options)
    chosen = _split(options, "axis", "log")
    formula = partial(reference.softmax_forward, **chosen)
    trial = Trial(_forward(forward, formula, in_place=in_place), **data)
    if not backward:
        return trial
    formula, names = partial(reference.softmax_backward, **chosen), ("dst", "diff_dst")
    return trial.then(_backward(primitives.SoftmaxBackward(forward), formula, names, in_place))


def layer_norm(
    home: Home,
    src: MemoryDesc,
    *,
    backward: bool = False,
    data_only: bool = False,
    in_place: bool = False,
    **options: Any,
) -> Trial:
    data = _split(options, *_DATA)
    forward = primitives.LayerNormForward(home, src, **options)
    eps = _split(options, "eps")
    formula = partial(reference.layer_norm_forward, **eps, **_split(options, "rms"))
    trial = Trial(_forward(forward, formula, _NORM_INPUTS, in_place), **data)
    if not backward:
        return trial
    gradient = primitives.LayerNormBackward(forward, data_only=data_only)
    formula = partial(reference.layer_norm_backward, **eps, **_split(options, "use_global_stats"))
    return trial.then(_backward(gradient, formula, _NORM_BACKWARD_INPUTS, in_place))


def group_norm(
    home: Home,
    src: MemoryDesc,
    groups: int,
    *,
    backward: bool = False,
    data_only: bool = False,
    in_place: bool = False,
    **options: Any,
) -> Trial:
    data = _split(options, *_DATA)
    forward = primitives.GroupNormForward(home, src, groups, **options)
    chosen = {"groups": groups, **_split(options, "eps")}
    formula = partial(reference.group_norm_forward, **chosen)
    trial = Trial(_forward(forward, formula, _NORM_INPUTS, in_place, _post_ops(options)), **data)
    if not backward:
        return trial
    gradient = primitives.GroupNormBackward(forward, data_only=data_only)
    chosen |= _split(options, "use_global_stats")
    formula = partial(reference.group_norm_backward, **chosen)
    return trial.then(_backward(gradient, formula, _NORM_BACKWARD_INPUTS, in_place))


def concat(
    home: Home,
    srcs: Sequence[MemoryDesc],
    axis: int = 1,
    *,
    dst: MemoryDesc | None = None,
    **data: Any,
) -> Trial:
    primitive = primitives.Concat(home, srcs, axis, dst=dst)
    formula = partial(reference.concat, axis=axis, dst_dtype=primitive.outputs["dst"].dtype)
    return Trial(Step(primitive, formula, ["srcs"]), **data)


def shuffle(
    home: Home,
    src: MemoryDesc,
    group_size: int,
    *,
    axis: int = 1,
    backward: bool = False,
    **data: Any,
) -> Trial:
    forward = primitives.ShuffleForward(home, src, group_size, axis=axis)
    formula = partial(reference.shuffle_forward, group_size=group_size, axis=axis)
    trial = Trial(_forward(forward, formula), **data)
    if not backward:
        return trial
    formula = partial(reference.shuffle_backward, group_size=group_size, axis=axis)
    return trial.then(_backward(primitives.ShuffleBackward(forward), formula, ["diff_dst"]))


def elementwise(
    home: Home,
    srcs: Sequence[MemoryDesc],
    algorithm: str,
    *,
    overwrite: str | None = None,
    **options: Any,
) -> Trial:
    """`overwrite` names the input that dst replaces."""
    data = _split(options, *_DATA)
    primitive = primitives.Elementwise(home, srcs, algorithm, **options)
    formula = partial(reference.general_elementwise, algorithm, primitive.outputs["dst"].dtype)
    in_place = {"dst": overwrite} if overwrite else None
    return Trial(Step(primitive, formula, tuple(primitive.inputs), (), in_place), **data)


def _indexing(step: Step, extent: int, data: dict[str, Any]) -> Trial:
    """Its indices are from both ends of an axis of `extent`, and a few are past them."""
    desc, reach = step.primitive.inputs["indices"], extent + extent // 16 + 1
    assert isinstance(desc, MemoryDesc)
    indices = guarded.random_tensor(values.generator(desc), desc, values.uniform(-reach, reach))
    given = {"indices": indices, "faults": np.zeros(1, np.int32), **data.pop("given", {})}
    return Trial(step, given=given, **data)


def gather(
    home: Home, src: MemoryDesc, indices: MemoryDesc, axis: int = 0, **options: Any
) -> Trial:
    data = _split(options, *_DATA)
    primitive = primitives.Gather(home, src, indices, axis, **options)
    formula = partial(reference.gather, axis=axis, **_split(options, "elements"))
    return _indexing(Step(primitive, formula, ("src", "indices")), src.shape[axis], data)


def scatter(
    home: Home,
    dst: MemoryDesc,
    indices: MemoryDesc,
    updates: MemoryDesc,
    axis: int = 0,
    **options: Any,
) -> Trial:
    data = _split(options, *_DATA)
    primitive = primitives.Scatter(home, dst, indices, updates, axis, **options)
    formula = partial(reference.scatter, axis=axis, **_split(options, "elements", "add"))
    return _indexing(Step(primitive, formula, ("dst", "indices", "updates")), dst.shape[axis], data)


def pad(
    home: Home,
    src: MemoryDesc,
    padding: Sequence[Sequence[int]],
    mode: str = "constant",
    **options: Any,
) -> Trial:
    data = _split(options, *_DATA)
    primitive = primitives.Pad(home, src, padding, mode, **options)
    formula = partial(reference.pad, padding=padding, mode=mode, **_split(options, "value"))
    return Trial(_forward(primitive, formula), **data)


def arg_reduction(home: Home, src: MemoryDesc, algorithm: str, axis: int, **options: Any) -> Trial:
    data = _split(options, *_DATA)
    primitive = primitives.ArgReduction(home, src, algorithm, axis, **options)
    chosen = {"algorithm": algorithm, "axis": axis, **_split(options, "last")}
    return Trial(_forward(primitive, partial(reference.arg_reduction, **chosen)), **data)


def cumulative_sum(home: Home, src: MemoryDesc, axis: int, **options: Any) -> Trial:
    data = _split(options, *_DATA)
    primitive = primitives.CumulativeSum(home, src, axis, **options)
    formula = partial(reference.cumulative_sum, axis=axis, **options)
    return Trial(_forward(primitive, formula), **data)


def resampling(
    home: Home, src: MemoryDesc, algorithm: str, *, backward: bool = False, **options: Any
) -> Trial:
    """The output's extents come from `size`, one per axis, or from `dst`."""
    data = _split(options, *_DATA)
    forward = primitives.ResamplingForward(home, src, algorithm, **options)
    size = options["size"] if "size" in options else options["dst"].shape[2:]
    chosen = {"algorithm": algorithm, **_split(options, "coordinates")}
    dtype = forward.outputs["dst"].dtype
    formula = partial(reference.resampling_forward, size=size, dst_dtype=dtype, **chosen)
    trial = Trial(_forward(forward, formula), **data)
    if not backward:
        return trial
    formula = partial(reference.resampling_backward, size=src.shape[2:], **chosen)
    return trial.then(_backward(primitives.ResamplingBackward(forward), formula, ["diff_dst"]))


def _product(
    primitive: Primitive,
    formula: Callable[..., Estimates],
    weights: MemoryDesc,
    options: dict[str, Any],
) -> Step:
    """Post-ops come before dst's scale, and so are part of the formula."""
    own = {name: options[name] for name in ("post_ops", "group_size", "math") if name in options}
    reads_dst = any(isinstance(op, Sum) for op in _post_ops(options))
    names = [*primitive.inputs, *["dst"] * reads_dst]
    return Step(
        primitive,
        partial(formula, **own),
        names,
        unpacked=weights if options.get("packed") else None,
    )


def matmul(
    home: Home, src: MemoryDesc, weights: MemoryDesc, bias: MemoryDesc | None = None, **options: Any
) -> Trial:
    data = _split(options, *_DATA)
    primitive = primitives.MatMul(home, src, weights, bias, **options)
    return Trial(_product(primitive, reference.matmul, weights, options), **data)


def inner_product(
    home: Home,
    src: MemoryDesc,
    weights: MemoryDesc,
    bias: MemoryDesc | None = None,
    *,
    backward: bool = False,
    **options: Any,
) -> Trial:
    data, own = _split(options, *_DATA), _split(options, "diff_weights_dtype")
    forward = primitives.InnerProductForward(home, src, weights, bias, **options)
    trial = Trial(_product(forward, reference.inner_product_forward, weights, options), **data)
    if not backward:
        return trial
    formula = partial(reference.inner_product_backward_data, math=options.get("math"))
    trial.then(Step(primitives.InnerProductBackwardData(forward), formula, ("diff_dst", "weights")))
    formula = partial(reference.inner_product_backward_weights, math=options.get("math"))
    return trial.then(
        Step(primitives.InnerProductBackwardWeights(forward, **own), formula, ("src", "diff_dst"))
    )


def convolution(
    home: Home,
    src: MemoryDesc,
    weights: MemoryDesc,
    bias: MemoryDesc | None = None,
    *,
    transposed: bool = False,
    backward: bool = False,
    **options: Any,
) -> Trial:
    """A deconvolution if it is `transposed`."""
    data, own = _split(options, *_DATA), _split(options, "diff_weights_dtype")
    kind = "Deconvolution" if transposed else "Convolution"
    forward = getattr(primitives, f"{kind}Forward")(home, src, weights, bias, **options)
    names = ("strides", "padding", "dilation", "groups", "math")
    window = {name: options[name] for name in names if name in options}
    more = {name: options[name] for name in ("output_padding",) if name in options}
    formula = reference.deconvolution_forward if transposed else reference.convolution_forward
    trial = Trial(_product(forward, partial(formula, **window, **more), weights, options), **data)
    if not backward:
        return trial
    window["of_deconvolution"] = transposed
    of_src = partial(reference.convolution_backward_data, src_shape=src.shape, **window)
    of_weights = partial(
        reference.convolution_backward_weights, weights_shape=weights.shape, **window
    )
    backward_data = getattr(primitives, f"{kind}BackwardData")(forward)
    backward_weights = getattr(primitives, f"{kind}BackwardWeights")(forward, **own)
    trial.then(Step(backward_data, of_src, ("diff_dst", "weights")))
    return trial.then(Step(backward_weights, of_weights, ("src", "diff_dst")))


def attention(
    home: Home,
    query: MemoryDesc,
    key: MemoryDesc,
    value: MemoryDesc,
    mask: MemoryDesc | None = None,
    *,
    backward: bool = False,
    lengths: Sequence[int] | None = None,
    **options: Any,
) -> Trial:
    """`lengths` are the values of the input key_lengths."""
    data = _split(options, *_DATA)
    if lengths is not None:
        options["key_lengths"] = MemoryDesc((len(lengths),), "s32")
        data["given"] = {"key_lengths": np.array(lengths, np.int32), **data.get("given", {})}
    forward = primitives.AttentionForward(
        home, query, key, value, mask, training=backward, **options
    )
    chosen, names = _split(options, "scale", "causal"), tuple(forward.inputs)
    trial = Trial(Step(forward, partial(reference.attention_forward, **chosen), names), **data)
    if not backward:
        return trial
    formula, names = partial(reference.attention_backward, **chosen), (*names, "dst", "diff_dst")
    return trial.then(Step(primitives.AttentionBackward(forward), formula, names))


def rnn(home: Home, *, backward: bool = False, in_place: bool = False, **arguments: Any) -> Trial:
    """`arguments` are RNNForward's, such as `networks.network` gives."""
    data, own = _split(arguments, *_DATA), _split(arguments, "diff_weights_dtype")
    forward = primitives.RNNForward(home, **{"training": backward, **arguments})
    data["given"] = networks.inputs_for(forward.inputs) | data.get("given", {})
    names = ("cell", "direction", "merge_layers", "activation", "alpha")
    options = {name: arguments[name] for name in names if name in arguments}
    states = [("dst_iter", "src_iter"), ("dst_iter_c", "src_iter_c")]
    alike = {o: i for o, i in states if o in forward.outputs and i in forward.inputs}
    overwritten = {o: i for o, i in alike.items() if _over(forward, o, i, in_place)}
    formula = partial(reference.rnn_forward, **options)
    trial = Trial(Step(forward, formula, list(forward.inputs), in_place=overwritten), **data)
    if not backward:
        return trial
    names_of_all = [*forward.inputs, *(f"diff_{name}" for name in forward.outputs)]
    formula = partial(reference.rnn_backward, **options)
    return trial.then(Step(primitives.RNNBackward(forward, **own), formula, names_of_all))
