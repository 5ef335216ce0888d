"""One function per primitive: run it on random data, and compare it with its reference.

Each takes the arguments of its namesake in dnnl_lz._check.trials, and gives the finished Trial.
"""

import pytest

from dnnl_lz._check import trials
from dnnl_lz._planning.movement import shuffle
from dnnl_lz._planning.pooling import sliding
from dnnl_lz._planning.resampling import separable


def _at_once(set_up):
    def check(engine, *args, **problem):
        trial = set_up(engine, *args, **problem)
        for step in trial.steps:
            trial.verify(step)
        return trial

    check.__name__ = f"check_{set_up.__name__}"
    return check


check_arg_reduction = _at_once(trials.arg_reduction)
check_attention = _at_once(trials.attention)
check_batch_norm = _at_once(trials.batch_norm)
check_binary = _at_once(trials.binary)
check_concat = _at_once(trials.concat)
check_convolution = _at_once(trials.convolution)
check_cumulative_sum = _at_once(trials.cumulative_sum)
check_elementwise = _at_once(trials.elementwise)
check_eltwise = _at_once(trials.eltwise)
check_gather = _at_once(trials.gather)
check_group_norm = _at_once(trials.group_norm)
check_inner_product = _at_once(trials.inner_product)
check_layer_norm = _at_once(trials.layer_norm)
check_lrn = _at_once(trials.lrn)
check_matmul = _at_once(trials.matmul)
check_pad = _at_once(trials.pad)
check_pooling = _at_once(trials.pooling)
check_prelu = _at_once(trials.prelu)
check_reduction = _at_once(trials.reduction)
check_reorder = _at_once(trials.reorder)
check_resampling = _at_once(trials.resampling)
check_rnn = _at_once(trials.rnn)
check_scatter = _at_once(trials.scatter)
check_shuffle = _at_once(trials.shuffle)
check_softmax = _at_once(trials.softmax)
check_sum = _at_once(trials.sum)


def in_general_kernels(check, *args, **problem):
    """Runs a check in the kernels that only large windows and long axes would get."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sliding, "CHEAP_VISITS", 0)
        patch.setattr(sliding, "VISITS_PER_USEFUL_TAP", 0)
        patch.setattr(separable, "LONGEST_TABLE", 0)
        patch.setattr(shuffle, "LONGEST_TABLE", 0)
        check(*args, **problem)
