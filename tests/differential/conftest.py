import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from benchmarks.peers import onednn
from tests.primitives.conftest import unit_engine
from tests.tools import require_path

from . import onednn_peer

__all__ = ["unit_engine"]


@pytest.fixture(scope="module")
def peer():
    """Calls a function of `onednn_peer`, by name, in oneDNN's process."""
    require_path(onednn.LIBRARY_VARIABLE, "oneDNN's libdnnl.so.3")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {**onednn.process_environment(), "OMP_NUM_THREADS": "1"}.items():
                patch.setenv(name, value)
            pool.submit(onednn.version).result()
        yield lambda name, *args, **kw: pool.submit(
            getattr(onednn_peer, name), *args, **kw
        ).result()
