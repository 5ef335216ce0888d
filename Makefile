# `make demo` and `make test` set up all that they need in .venv, given Python 3.11 or later and a
# C compiler. ARGS passes arguments on, as in `make demo ARGS=photo.jpg`.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BUILT := $(VENV)/.built
LINTERS := $(VENV)/.linters
PACKAGERS := $(VENV)/.packagers
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 8
# Multiplies the random problems and the cases of a sweep. From 2, every case runs.
DEPTH := $(or $(DNNL_LZ_TEST_DEPTH),1)

sources = $(sort $(shell find $(1) -type f \( -name '*.$(2)' -o -name '*.$(3)' \)))
CYTHON_SOURCES := $(call sources,dnnl_lz,pyx,pxd)
C_SOURCES := $(call sources,csrc,c,h)
FORMATTED := $(C_SOURCES) $(call sources,spirv tests examples benchmarks,c,h) $(call sources,spirv tests examples,cl,cl)

.PHONY: help build demo test test-long bench lint format kernels check-kernels check-intel dist clean

help:
	@echo "make demo           run five primitives, check them and show their times"
	@echo "make test           run the quick tests, which sample every kernel"
	@echo "make test-long      run the long sweeps too; DEPTH=0.25 shortens them, DEPTH=2 runs all"
	@echo "make bench          measure the primitives against copy bandwidth"
	@echo "make lint           run the linters and the type checker; make format fixes formatting"
	@echo "make kernels        rebuild the SPIR-V and PTX (needs clang-23)"
	@echo "make check-kernels  check that they are current and valid (also spirv-val, ocloc, ptxas)"
	@echo "make check-intel    run every primitive on Intel's driver, on five simulated GPUs (Debian)"
	@echo "make dist           build and audit the sdist and the manylinux wheel, in dist/"
	@echo "make clean          remove the environment and all that was built"

build: $(BUILT)

demo: $(BUILT)
	$(BIN)/dnnl-lz demo $(ARGS)

test: $(BUILT)
	DNNL_LZ_TEST_DEPTH=0.25 $(PYTEST) -m 'not long' $(ARGS)

test-long: $(BUILT)
	DNNL_LZ_TEST_DEPTH=$(DEPTH) $(PYTEST) $(ARGS)

bench: $(BUILT)
	$(BIN)/dnnl-lz bench $(ARGS)

lint: $(LINTERS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(CYTHON_SOURCES)
	$(BIN)/python tools/lint_imports.py
	@$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/mypy $$($(BIN)/pip show -q torch 2>/dev/null || echo --exclude dnnl_lz/torch/) \
		$$($(BIN)/pip show -q onnx 2>/dev/null || echo --exclude 'dnnl_lz/(onnx/|cli/run)')

format: $(LINTERS)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(FORMATTED)

kernels: $(BUILT)
	$(BIN)/python -m tools.kernels.build $(ARGS)

check-kernels: $(BUILT)
	$(BIN)/python -m tools.kernels.check $(ARGS)

check-intel: $(BUILT)
	$(BIN)/python -m tools.intel.check $(ARGS)

dist: $(PACKAGERS)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python tools/build_dist.py

clean:
	rm -rf $(VENV) .tools build dist *.egg-info
	find dnnl_lz -name '*.so' -delete

# Installing builds the extensions. After that, setup.py rebuilds only what has changed.
$(BUILT): pyproject.toml setup.py csrc/level_zero/derive.py $(CYTHON_SOURCES) $(C_SOURCES)
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(if $(filter pyproject.toml setup.py,$?),$(INSTALL),$(BIN)/python setup.py -q build_ext -i)
	@touch $@

INSTALL = $(BIN)/python -m pip install --disable-pip-version-check -e '.[cpu,image,test]' \
	'setuptools>=77' 'Cython>=3.1'

$(LINTERS): requirements-lint.txt | $(BUILT)
	$(BIN)/python -m pip install --disable-pip-version-check -q -r $<
	@touch $@

$(PACKAGERS):
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --disable-pip-version-check -q build auditwheel patchelf abi3audit
	@touch $@
