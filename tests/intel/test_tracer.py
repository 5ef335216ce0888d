"""The tracer on Intel's driver. No command ends there, so each must be counted as untimed."""

import os
import subprocess
from collections import Counter

import pytest

from dnnl_lz.profiler._traced import TracingProfiler
from tests.tools import require_module
from tools.intel import simulator


@pytest.mark.long
def test_a_dpnp_program_is_recorded():
    require_module("dpnp")
    code = "import dpnp; a = dpnp.ones(1 << 18, dtype='float32'); print(dpnp.asnumpy(a + a).size)"
    with TracingProfiler(max_records=100_000) as profile:
        environment = {**os.environ, **profile.environment}
        output = subprocess.check_output(
            simulator.command(["-c", code]), env=environment, text=True, timeout=120
        )
    calls = Counter(call.name.removeprefix("zeCommandList") for call in profile.calls)
    launches = calls["AppendLaunchKernel"] + calls["AppendLaunchKernelWithArguments"]
    assert int(output) == 1 << 18 and launches >= 2 and calls["AppendMemoryCopy"]
    assert profile.dropped.untimed >= launches + calls["AppendMemoryCopy"]
    assert profile.peak_memory.driver >= 2 << 20
