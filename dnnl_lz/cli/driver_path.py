"""Print the path of the portable Level Zero driver, as ZE_ENABLE_ALT_DRIVERS takes it."""

from __future__ import annotations

import argparse

from .. import ze
from ._common import SUCCESS


def configure(parser: argparse.ArgumentParser) -> None:
    """This command takes no arguments."""


def run(args: argparse.Namespace) -> int:
    print(ze.portable_driver_path())
    return SUCCESS
