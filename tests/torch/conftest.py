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
def _kernels_for_tiny_tensors(request, monkeypatch):
    """`convert` would leave the tests' tiny batch norms, poolings and LRNs to PyTorch."""
    if "default_sizes" not in request.fixturenames:
        package = require_module("dnnl_lz.torch")
        batch_norm, pooling = package._batch_norm_modules, package._pooling_modules
        for layer in (batch_norm.BatchNormLayer, pooling._Pool, package.LocalResponseNorm):
            monkeypatch.setattr(layer, "_shortfall", lambda *_: None)


@pytest.fixture
def default_sizes():
    """Leaves the sizes from which converted layers use the kernels as users have them."""


@pytest.fixture(autouse=True)
def _seed():
    require_module("torch").manual_seed(0)
