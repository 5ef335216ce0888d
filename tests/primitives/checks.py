"""One function per primitive: run it on random data, and compare it with its reference.

Each takes the primitive's own options, and:

- `values`, the source of the main input's numbers, or `given`, arrays to use as they are;
- `offset`, as in `harness.run`;
- `backward`, to check the gradients as well;
- `in_place`, where it is offered, to overwrite an input if the descriptors allow it.
"""

from dataclasses import dataclass, field

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._planning.movement import shuffle
from dnnl_lz._planning.pooling import sliding
from dnnl_lz._planning.resampling import separable
from tests import reference
from tests.reference.elementwise import USE_DST

from .harness import few_values, generator, is_integer, ordinary, random_tensor, run, uniform

_SOURCES = {
    "src2": few_values,
    "variance": uniform(0.25, 4),
    "src_scales": uniform(0.25, 4),
    "dst_scales": uniform(0.25, 4),
    "src_zero_points": uniform(-20, 20),
    "dst_zero_points": uniform(-20, 20),
}


def _operand(rng, count, dtype):
    """Values of moderate size for post-ops, far enough from 0 to divide by."""
    signs = 1 if np.dtype(dtype).kind == "u" else rng.choice([-1, 1], count)
    return signs * rng.uniform(0.75, 3, count)


@dataclass
class Trial:
    """The inputs, results and expectations of a primitive and its backward, by argument name."""

    rng: np.random.Generator
    inputs: dict
    offset: int | dict
    results: dict = field(default_factory=dict)
    expected: dict = field(default_factory=dict)
    descs: dict = field(default_factory=dict)

    def draw(self, primitive, values=ordinary):
        """Make up the inputs that are still missing, and the old dst for a sum post-op."""
        self.descs.update(primitive.inputs, **primitive.outputs)
        for name, desc in primitive.inputs.items():
            if name in self.inputs:
                continue
            if name in self.results:
                self.inputs[name] = self.results[name]
            elif name == "srcs":
                self.inputs[name] = [random_tensor(self.rng, item, values) for item in desc]
            else:
                other = _operand if name.startswith("post_op") else _SOURCES.get(name, ordinary)
                self.inputs[name] = random_tensor(
                    self.rng, desc, values if name in ("src", "src0", "src1") else other
                )

    def take(self, *names):
        return {name: self.inputs[name] for name in names if name in self.inputs}

    def draw_old_dst(self, post_ops):
        if "dst" not in self.inputs and any(isinstance(op, lz.post_ops.Sum) for op in post_ops):
            self.inputs["dst"] = random_tensor(self.rng, self.descs["dst"], _operand)

    def verify(self, primitive, expected, post_ops=(), in_place=None):
        """Run `primitive`, and hold each of its outputs to `expected`."""
        if post_ops:
            self.draw_old_dst(post_ops)
            expected["dst"] = reference.apply_post_ops(expected["dst"], post_ops, self.inputs)
        results = run(primitive, self.inputs, offset=self.offset, in_place=in_place)
        self.results.update(results)
        for name in results.keys() - {"workspace"}:
            self.expected[name] = expected[name]
            label = f"{name} of {primitive.implementation}"
            reference.assert_within(results[name], expected[name], label)


def _start(primitive, values=ordinary, given=None, offset=0):
    trial = Trial(generator(dict(primitive.inputs)), dict(given or {}), offset)
    trial.draw(primitive, values)
    return trial


def _split(options, *names):
    """Take the options called `names` out of `options`."""
    return {name: options.pop(name) for name in names if name in options}


_DATA = ("values", "given", "offset")


def check_lrn(engine, src, *, backward=False, training=False, **options):
    data = _split(options, *_DATA)
    forward = lz.LRNForward(engine, src, training=training, **options)
    trial = _start(forward, **data)
    trial.verify(forward, reference.lrn_forward(**trial.take("src"), **options))
    if backward:
        gradient = lz.LRNBackward(forward)
        trial.draw(gradient)
        trial.verify(gradient, reference.lrn_backward(**trial.take("src", "diff_dst"), **options))
    return trial


def check_batch_norm(engine, src, *, backward=False, data_only=False, overwrite=None, **options):
    """`overwrite` names the input that dst replaces; diff_src then replaces diff_dst."""
    data = _split(options, *_DATA)
    forward = lz.BatchNormForward(engine, src, **options)
    trial = _start(forward, **data)
    eps = options.get("eps", 1e-5)
    relu = options.get("fuse_relu") or options.get("fuse_add_relu")
    tensors = trial.take("src", "mean", "variance", "scale", "shift", "addend")
    expected = reference.batch_norm_forward(**tensors, eps=eps, relu=relu)
    trial.verify(forward, expected, options.get("post_ops"), overwrite and {"dst": overwrite})
    if not backward:
        return trial

    gradient = lz.BatchNormBackward(forward, data_only=data_only)
    trial.draw(gradient)
    before_relu, error = expected["before_relu"]
    if relu:
        # Where rounding decides the mask, let either decision give the same gradient.
        trial.inputs["diff_dst"][abs(before_relu) < error] = 0
    expected = reference.batch_norm_backward(
        **trial.take("src", "diff_dst", "mean", "variance", "scale"),
        eps=eps,
        mask=~(before_relu <= 0) if relu else True,
        use_global_stats=options.get("use_global_stats", False),
    )
    trial.verify(gradient, expected, in_place=overwrite and {"diff_src": "diff_dst"})
    return trial


def _factors(rng, count, dtype):
    """Values whose products stay in range: most are 1 or -1."""
    signs = 1 if np.dtype(dtype).kind == "u" else rng.choice([-1, 1], count)
    others = rng.integers(2, 4, count) if is_integer(dtype) else rng.lognormal(0, 0.2, count)
    share = (20 if is_integer(dtype) else 2000) / max(count, 1)
    return signs * np.where(rng.random(count) < share, others, 1)


def check_reduction(engine, src, algorithm, **options):
    data = {"values": _factors if algorithm == "mul" else ordinary} | _split(options, *_DATA)
    primitive = lz.Reduction(engine, src, algorithm, **options)
    trial = _start(primitive, **data)
    formula = _split(options, "axes", "p", "eps")
    expected = reference.reduction(trial.inputs["src"], algorithm, **formula)
    trial.verify(primitive, expected, options.get("post_ops"))
    return trial


def check_pooling(engine, src, algorithm, *, backward=False, **options):
    data = _split(options, *_DATA)
    options.setdefault("training", backward)
    forward = lz.PoolingForward(engine, src, algorithm, **options)
    trial = _start(forward, **data)
    window = _split(options, "kernel", "strides", "padding", "dilation", "ceil_mode")
    expected = reference.pooling_forward(trial.inputs["src"], algorithm, **window)
    trial.verify(forward, expected, options.get("post_ops"))
    if backward:
        gradient = lz.PoolingBackward(forward)
        trial.draw(gradient)
        tensors = trial.take("src", "diff_dst")
        trial.verify(gradient, reference.pooling_backward(**tensors, algorithm=algorithm, **window))
    return trial


def check_sum(engine, srcs, *, scales=None, dst=None, overwrite=None, **data):
    """`overwrite` is the number of the input that dst replaces."""
    primitive = lz.Sum(engine, srcs, scales=scales, dst=dst)
    trial = _start(primitive, **data)
    in_place = None if overwrite is None else {"dst": f"srcs[{overwrite}]"}
    trial.verify(primitive, reference.weighted_sum(trial.inputs["srcs"], scales), (), in_place)
    return trial


def check_reorder(engine, src, dst, **options):
    data = _split(options, *_DATA)
    primitive = lz.Reorder(engine, src, dst, **options)
    trial = _start(primitive, **data)
    post_ops = options.get("post_ops", ())
    trial.draw_old_dst(post_ops)
    sum_scale = post_ops[0].scale if post_ops else None
    expected = reference.reorder(**trial.inputs, dst_dtype=dst.dtype, sum_scale=sum_scale)
    trial.verify(primitive, expected)
    return trial


def _over(primitive, output, source, wanted):
    """The `in_place` that puts `output` over `source`, if that is wanted and they lie alike."""
    alike = wanted and primitive.outputs[output] == primitive.inputs[source]
    return {output: source} if alike else None


def _verify_backward(trial, primitive, function, names, in_place=False, **options):
    """Hold `primitive` to the reference `function` of the arguments `names`."""
    trial.draw(primitive)
    expected = function(**trial.take(*names), **options)
    trial.verify(primitive, expected, in_place=_over(primitive, "diff_src", "diff_dst", in_place))


def check_eltwise(engine, src, algorithm, *, backward=False, in_place=False, **options):
    data = _split(options, *_DATA)
    forward = lz.EltwiseForward(engine, src, algorithm, **options)
    trial = _start(forward, **data)
    expected = reference.eltwise_forward(trial.inputs["src"], algorithm, **options)
    trial.verify(forward, expected, in_place=_over(forward, "dst", "src", in_place))
    if backward:
        names = ("dst" if algorithm.endswith(USE_DST) else "src", "diff_dst")
        gradient, function = lz.EltwiseBackward(forward), reference.eltwise_backward
        _verify_backward(trial, gradient, function, names, in_place, algorithm=algorithm, **options)
    return trial


def check_binary(engine, src0, src1, algorithm, *, overwrite=None, **options):
    """`overwrite` names the input that dst replaces."""
    data = _split(options, *_DATA)
    primitive = lz.Binary(engine, src0, src1, algorithm, **options)
    trial = _start(primitive, **data)
    expected = reference.binary(**trial.take("src0", "src1", "src2"), algorithm=algorithm)
    trial.verify(primitive, expected, options.get("post_ops"), overwrite and {"dst": overwrite})
    return trial


def check_prelu(engine, src, weights, *, backward=False, in_place=False, **data):
    forward = lz.PReLUForward(engine, src, weights)
    trial = _start(forward, **data)
    expected = reference.prelu_forward(**trial.take("src", "weights"))
    trial.verify(forward, expected, in_place=_over(forward, "dst", "src", in_place))
    if backward:
        names = ("src", "weights", "diff_dst")
        _verify_backward(trial, lz.PReLUBackward(forward), reference.prelu_backward, names)
    return trial


def check_softmax(engine, src, *, backward=False, in_place=False, **options):
    data = _split(options, *_DATA)
    forward = lz.SoftmaxForward(engine, src, **options)
    trial = _start(forward, **data)
    formula = _split(options, "axis", "log")
    expected = reference.softmax_forward(trial.inputs["src"], **formula)
    trial.verify(forward, expected, in_place=_over(forward, "dst", "src", in_place))
    if backward:
        gradient, function = lz.SoftmaxBackward(forward), reference.softmax_backward
        _verify_backward(trial, gradient, function, ("dst", "diff_dst"), in_place, **formula)
    return trial


_NORM_INPUTS = ("src", "mean", "variance", "scale", "shift")
_NORM_BACKWARD_INPUTS = ("src", "diff_dst", "mean", "variance", "scale")


def check_layer_norm(engine, src, *, backward=False, data_only=False, in_place=False, **options):
    data = _split(options, *_DATA)
    forward = lz.LayerNormForward(engine, src, **options)
    trial = _start(forward, **data)
    formula = {"eps": options.get("eps", 1e-5)}
    tensors = trial.take(*_NORM_INPUTS)
    expected = reference.layer_norm_forward(**tensors, **formula, **_split(options, "rms"))
    trial.verify(forward, expected, in_place=_over(forward, "dst", "src", in_place))
    if backward:
        gradient = lz.LayerNormBackward(forward, data_only=data_only)
        formula |= _split(options, "use_global_stats")
        function = reference.layer_norm_backward
        _verify_backward(trial, gradient, function, _NORM_BACKWARD_INPUTS, in_place, **formula)
    return trial


def check_group_norm(
    engine, src, groups, *, backward=False, data_only=False, in_place=False, **options
):
    data = _split(options, *_DATA)
    forward = lz.GroupNormForward(engine, src, groups, **options)
    trial = _start(forward, **data)
    formula = {"groups": groups, **_split(options, "eps")}
    expected = reference.group_norm_forward(**trial.take(*_NORM_INPUTS), **formula)
    trial.verify(forward, expected, options.get("post_ops"), _over(forward, "dst", "src", in_place))
    if backward:
        gradient = lz.GroupNormBackward(forward, data_only=data_only)
        formula |= _split(options, "use_global_stats")
        function = reference.group_norm_backward
        _verify_backward(trial, gradient, function, _NORM_BACKWARD_INPUTS, in_place, **formula)
    return trial


def check_concat(engine, srcs, axis=1, *, dst=None, **data):
    primitive = lz.Concat(engine, srcs, axis, dst=dst)
    trial = _start(primitive, **data)
    dtype = trial.descs["dst"].dtype
    trial.verify(primitive, reference.concat(trial.inputs["srcs"], axis, dtype))
    return trial


def check_shuffle(engine, src, group_size, *, axis=1, backward=False, **data):
    forward = lz.ShuffleForward(engine, src, group_size, axis=axis)
    trial = _start(forward, **data)
    formula = {"group_size": group_size, "axis": axis}
    trial.verify(forward, reference.shuffle_forward(trial.inputs["src"], **formula))
    if backward:
        gradient = lz.ShuffleBackward(forward)
        _verify_backward(trial, gradient, reference.shuffle_backward, ["diff_dst"], **formula)
    return trial


def check_resampling(engine, src, algorithm, *, backward=False, **options):
    """The output's extents come from `size`, one per axis, or from `dst`."""
    data = _split(options, *_DATA)
    forward = lz.ResamplingForward(engine, src, algorithm, **options)
    trial = _start(forward, **data)
    size = options["size"] if "size" in options else options["dst"].shape[2:]
    formula = {"algorithm": algorithm, **_split(options, "coordinates")}
    result = {"size": size, "dst_dtype": trial.descs["dst"].dtype}
    trial.verify(forward, reference.resampling_forward(trial.inputs["src"], **result, **formula))
    if backward:
        gradient, function = lz.ResamplingBackward(forward), reference.resampling_backward
        _verify_backward(trial, gradient, function, ["diff_dst"], size=src.shape[2:], **formula)
    return trial


def in_general_kernels(check, *args, **problem):
    """Runs a check in the kernels that only large windows and long axes would get."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sliding, "CHEAP_VISITS", 0)
        patch.setattr(sliding, "VISITS_PER_USEFUL_TAP", 0)
        patch.setattr(separable, "LONGEST_TABLE", 0)
        patch.setattr(shuffle, "LONGEST_TABLE", 0)
        check(*args, **problem)
