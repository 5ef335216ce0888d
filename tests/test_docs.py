"""Every Python example in the README and under docs/ runs.

The blocks of a page share their variables, and must not need anything from another page.
Examples that do not import dnnl_lz are excerpts, and start with `lz`, `engine` and `commands`.
A C block that starts with a comment such as ``// saxpy.cl`` is compiled for them under that name.
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from tests.tools import require_clang, require_module

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
_BLOCK = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
_TORCH = re.compile(r"^(import|from) (dnnl_lz\.)?torch\b", re.MULTILINE)
_KERNEL = re.compile(r"^```c\n(// (\w+\.cl)\n.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """The page's code blocks, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        for block in _BLOCK.finditer(text)
    ]


def compile_kernels(page, directory):
    for source, name in _KERNEL.findall(page.read_text(encoding="utf-8")):
        require_clang()
        (directory / name).write_text(source, encoding="utf-8")
        command = [sys.executable, "-m", "dnnl_lz", "compile", directory / name]
        subprocess.run(command, cwd=ROOT, check=True)


def setting_of_an_excerpt(device):
    engine = lz.Engine(device)
    tensor = engine.from_numpy(np.ones(64, np.float32))
    with engine.record() as commands:
        lz.Sum(engine, [tensor.desc]).append(commands, srcs=[tensor], dst=tensor)
    return {"lz": lz, "engine": engine, "commands": commands}


def case(page):
    """Strict mode refuses PyTorch's memory, so pages that use it run in the first pass only."""
    marks = [pytest.mark.differential] if _TORCH.search("".join(examples(page))) else []
    return pytest.param(page, marks=marks, id=str(page.relative_to(ROOT)))


@pytest.mark.quick
@pytest.mark.parametrize("page", [case(page) for page in PAGES if examples(page)])
def test_the_examples_run(page, device, tmp_path, monkeypatch):
    if page.name == "torch-compile.md" and not lz.ze.devices("cpu"):
        pytest.skip("it shows what runs on the CPU's runtime")
    compile_kernels(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    if "dnnl_lz" not in "".join(examples(page)):
        variables |= setting_of_an_excerpt(device)
    for source in examples(page):
        if _TORCH.search(source):
            require_module("torch")
        if "engine.compile(" in source:
            require_clang()
        if "lz.onnx" in source:
            require_module("onnx")
        exec(compile(source, str(page), "exec"), variables)


def test_each_page_on_a_primitive_has_an_example_that_checks_its_result():
    pages = [page for page in PAGES if page.parent.name == "primitives"]
    assert pages
    assert [page.name for page in pages if "assert" not in "".join(examples(page))] == []
