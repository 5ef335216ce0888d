import pytest

from tests.tools import require_module


@pytest.fixture
def launches(monkeypatch):
    """The primitives that run, by class name. Without it, a fall back to PyTorch would pass."""
    site = require_module("dnnl_lz.torch._runtime").Site
    names, run = [], site.run

    def record(self, primitive, tensors):
        names.append(type(primitive).__name__)
        run(self, primitive, tensors)

    monkeypatch.setattr(site, "run", record)
    return names


@pytest.fixture(autouse=True)
def _seed():
    require_module("torch").manual_seed(0)
