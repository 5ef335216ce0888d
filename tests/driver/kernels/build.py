"""Rebuilds the test kernels, which are committed because GPU machines may lack clang."""

import hashlib
from pathlib import Path

HERE = Path(__file__).parent
DIGEST = HERE / "sources.sha256"


def source_digest():
    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.cl")))
    return hashlib.sha256(sources).hexdigest() + "\n"


def main():
    from dnnl_lz._kernels import compiler

    for source in HERE.glob("*.cl"):
        source.with_suffix(".spv").write_bytes(compiler.compile_spirv(source))
    (HERE / "kernels.ptx").write_bytes(compiler.compile_ptx(HERE / "kernels.cl"))
    DIGEST.write_text(source_digest())


if __name__ == "__main__":
    main()
