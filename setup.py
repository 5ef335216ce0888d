"""Builds the Cython extensions, the portable Level Zero driver and the tracer.

DNNL_LZ_WERROR=1 makes warnings errors, and DNNL_LZ_SANITIZE=address,undefined turns sanitizers
on. Add --force to `build_ext` when either changes. Builds that name one CYTHON_CACHE_DIR share
the C that Cython generates.
"""

import os
import runpy
import shutil
from pathlib import Path

import Cython
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

DRIVER = "dnnl_lz.libze_dnnl_lz"
TRACER = "dnnl_lz.libdnnl_lz_tracer"
DERIVED = "build/cython/derived"
JOBS = len(os.sched_getaffinity(0))


def files(folder, pattern):
    return sorted(str(path) for path in Path(folder).rglob(pattern))


def shared_headers():
    return [*map(str, Path("csrc").glob("*.h")), *files("csrc/level_zero", "*.h")]


def extension(name, sources, compile_flags, link_flags=(), **options):
    return Extension(
        name,
        sources,
        include_dirs=["csrc", DERIVED],
        libraries=["dl"],
        extra_compile_args=["-pthread", "-std=gnu11", "-fvisibility=hidden", *compile_flags],
        extra_link_args=["-pthread", *link_flags],
        py_limited_api=True,
        **options,
    )


def chosen_flags():
    """The compiler's and the linker's flags that the environment decides."""
    warnings = ["-Wall", "-Werror"] if os.environ.get("DNNL_LZ_WERROR") == "1" else ["-Wall"]
    if sanitizers := os.environ.get("DNNL_LZ_SANITIZE"):
        checks = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
        return ["-O0", "-g1", *warnings, *checks], checks
    return ["-O2", "-g0", "-fno-plt", *warnings], []


def driver():
    return extension(
        DRIVER,
        files("csrc/driver", "*.c"),
        ["-D_GNU_SOURCE", "-Wextra"],
        # Its own ze* calls must not bind to a loader's, and its threads outlive any dlclose.
        ["-Wl,-Bsymbolic", "-Wl,-z,nodelete"],
        depends=[*shared_headers(), *files("csrc/driver", "*.h")],
    )


def tracer():
    return extension(
        TRACER,
        files("csrc/tracer", "*.c"),
        # Its dlopen must end in a jump, which takes optimization in every kind of build.
        ["-D_GNU_SOURCE", "-Wextra", "-O2"],
        depends=[*shared_headers(), *files("csrc/tracer", "*.h")],
    )


def search_and_cache_options():
    if not (cache := os.environ.get("CYTHON_CACHE_DIR")):
        return {"include_path": [".", DERIVED]}
    # The cache's key has the paths of Cython's own declarations, which differ in each environment.
    declarations = "build/cython/includes"
    shutil.copytree(Path(Cython.__file__).with_name("Includes"), declarations, dirs_exist_ok=True)
    return {"cache": cache, "include_path": [".", DERIVED, declarations]}


def cython_modules():
    modules = [
        extension(
            source.removesuffix(".pyx").replace("/", "."),
            [source],
            ["-fno-strict-aliasing"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            depends=shared_headers(),
        )
        for source in files("dnnl_lz", "*.pyx")
    ]
    directives = {
        "language_level": 3,
        "auto_pickle": False,
        "annotation_typing": False,
        # Plain C methods are the cheapest to call, and take their signature from the docstring.
        "binding": False,
        "embedsignature": True,
        "embedsignature.format": "clinic",
    }
    return cythonize(
        modules,
        build_dir="build/cython",
        compiler_directives=directives,
        quiet=True,
        **search_and_cache_options(),
    )


class BuildExtensions(build_ext):
    """Builds in parallel, and names the driver and the tracer as plain shared libraries."""

    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or JOBS

    def build_extension(self, ext):
        # Added only now, since Cython's cache tells builds apart by an extension's flags.
        compile_flags, link_flags = chosen_flags()
        ext.extra_compile_args = [*compile_flags, *ext.extra_compile_args]
        ext.extra_link_args = [*link_flags, *ext.extra_link_args]
        super().build_extension(ext)

    def get_ext_filename(self, fullname):
        if any(name == fullname or name.endswith(f".{fullname}") for name in (DRIVER, TRACER)):
            return str(Path(*fullname.split("."))) + ".so"
        return super().get_ext_filename(fullname)


runpy.run_path("csrc/level_zero/derive.py")["write_declarations"](Path(DERIVED))
setup(
    ext_modules=[driver(), tracer(), *cython_modules()],
    cmdclass={"build_ext": BuildExtensions},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
