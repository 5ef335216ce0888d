"""Programs that run on the simulated device in a process of their own."""

import os
import subprocess
import textwrap

from tools.intel import simulator

SIMULATED = os.environ.get("DNNL_LZ_SIMULATED")


def run_python(code, *arguments, **variables):
    """What `code` prints. It must succeed."""
    done = subprocess.run(
        simulator.command(["-c", textwrap.dedent(code), *map(str, arguments)]),
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
