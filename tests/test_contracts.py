"""A kernel's structs, enums and limits may change without a change to its planner."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import dnnl_lz as lz
from dnnl_lz import _reference as reference
from tests.tools import require_clang

ROOT = Path(__file__).parents[1]
EDITS = {
    "common/rows.h": [
        ("idx count, length;", "idx length, count;"),
        ("{ WHOLE, SUMMARIZE_SPLITS,", "{ SUMMARIZE_SPLITS, WHOLE,"),
    ],
    "loops/gpu/rows_loop.h": [("#define MAX_HELD 8", "#define MAX_HELD 2")],
}
PROGRAM = """
import numpy as np, dnnl_lz as lz
engine = lz.Engine()
src = engine.from_numpy(np.load("src.npy"))
softmax = lz.SoftmaxForward(engine, src.desc)
np.save("dst.npy", softmax(src=src).dst.numpy())
print(softmax.plan)
"""


def test_the_planner_follows_an_edited_kernel(device, tmp_path):
    require_clang()
    for folder in ("dnnl_lz", "spirv", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for name, edits in EDITS.items():
        path = tmp_path / "spirv" / name
        for old, new in edits:
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))
    src = np.random.default_rng(0).normal(size=(64, 1024)).astype(np.float32)
    np.save(tmp_path / "src.npy", src)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "DNNL_LZ_SCHEDULE": "gpu"}

    def python(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    variant = "sm_80" if lz.Target.of(device).capability else "gpu"
    python("-m", "tools.kernels.build", "--only", f"softmax.{variant}")
    assert "HELD=2 " in python("-c", PROGRAM)
    reference.assert_within(np.load(tmp_path / "dst.npy"), reference.softmax_forward(src)["dst"])
