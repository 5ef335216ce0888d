import pytest

from dnnl_lz._timing import method


@pytest.fixture(autouse=True)
def _short_batches(monkeypatch):
    """Two sets of tensors and two samples run the same code as a real measurement."""
    monkeypatch.setattr(method, "_MAX_SETS", 2)
    monkeypatch.setattr(method, "_MAX_CALLS", 2)
    monkeypatch.setattr(method, "SAMPLES", 2)
    monkeypatch.setattr(method, "COPY_BYTES", {"cpu": 1 << 20, "gpu": 1 << 20})
