"""``python -m dnnl_lz`` is the ``dnnl-lz`` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
