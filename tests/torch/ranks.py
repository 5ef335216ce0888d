"""Starting the gloo ranks of a test on loopback."""

import os
import subprocess
import sys
from pathlib import Path

RANKS = 2


def assert_ranks_pass(module, folder):
    """Runs `module` once for each rank, with a store in `folder` and the rank as its arguments."""
    command = [sys.executable, "-m", module, str(folder / "store")]
    options = {
        "cwd": Path(__file__).parents[2],
        "env": {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        "stderr": subprocess.PIPE,
        "text": True,
    }
    ranks = [subprocess.Popen([*command, str(rank)], **options) for rank in range(RANKS)]
    try:
        errors = [rank.communicate(timeout=300)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * RANKS, "\n".join(errors)
