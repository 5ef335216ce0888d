import pytest

from tests.tools import require_module


@pytest.fixture(autouse=True)
def _fresh_compiler():
    """Dynamo remembers shapes by the code that saw them, and gives up after so many graphs."""
    require_module("torch").compiler.reset()


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """A CPU too runs programs the way that a GPU does: launch by launch, in PyTorch's memory."""
    runners = require_module("dnnl_lz.torch._compile.runners")
    monkeypatch.setitem(runners.RUNNERS, "cpu", runners.StreamRunner)
