"""Whole models that an earlier version saved."""

from pathlib import Path

import pytest

from tests.torch.support import DEVICE, assert_close, lzt, relus_in, saved_and_loaded, torch

PATH = Path(__file__).parents[1] / "stored" / "models_0.1.0.pt"


def stored(name):
    return torch.load(PATH, DEVICE, weights_only=False)[name]


@pytest.mark.parametrize("name", ["fused", "synchronized", "other layers", "relu", "add and relu"])
def test_they_load_whole_and_compute_the_same(name, launches):
    entry = stored(name)
    for model in (entry["model"], saved_and_loaded(entry["model"])):
        assert list(model.state_dict()) == entry["keys"]
        assert_close(model(*entry["inputs"]), entry["result"])
        assert relus_in(model, *entry["inputs"]) == 0
    assert launches
    assert_close(lzt.restore(model)(*entry["inputs"]), entry["result"])


def test_options_survive():
    first, second = stored("relu")["model"]
    assert (first.eps, first.momentum, first.num_batches_tracked) == (0.1, 0.3, 1)
    assert (first.norm.training, second.weight, second.running_mean) == (False, None, None)
    assert isinstance(stored("synchronized")["model"][0], lzt.SyncBatchNorm)
