import pytest

from tests.tools import require_module


@pytest.fixture
def on_launch():
    """A list of functions, which are each given every primitive that runs."""
    profiling, listeners = require_module("dnnl_lz.torch._profiling"), []

    def watch(guest, primitive, tensors, layer):
        for listener in listeners:
            listener(primitive)
        guest.launch(primitive, tensors, layer)

    profiling.guest.set_watcher(watch, {"always": True}, "always")
    yield listeners
    profiling.watch_guests()


@pytest.fixture
def launches(on_launch):
    """The primitives that run, by class name. Without it, a fall back to PyTorch would pass."""
    names = []
    on_launch.append(lambda primitive: names.append(type(primitive).__name__))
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
