"""Tests on Intel's own driver, which `make check-intel` runs once for each simulated device."""

import os

collect_ignore_glob = [] if os.environ.get("DNNL_LZ_SIMULATED") else ["test_*.py"]
