"""One function per primitive: run it on random data, and compare it with its reference.

Each takes the primitive's own options, and:

- `values`, the source of the main input's numbers, or `given`, arrays to use as they are;
- `offset`, as in `harness.run`;
- `backward`, to check the gradients as well.
"""

from dataclasses import dataclass, field

import numpy as np

import dnnl_lz as lz
from tests import reference

from .harness import generator, is_integer, ordinary, random_tensor, run, uniform

_SOURCES = {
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
                    self.rng, desc, values if name == "src" else other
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
        mask=before_relu > 0 if relu else True,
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
