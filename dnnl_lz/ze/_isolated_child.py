"""The process that _isolated.py starts."""

import os
import pickle
import resource
import sys

from ._context import Context
from ._module import Module
from .discovery import find_device


def serve() -> None:
    """Build the module that standard input describes, and write the answer to the given file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    selector, name, code, constants, flags = pickle.load(sys.stdin.buffer)
    answer: tuple[bytes, str] | Exception
    try:
        device = find_device(selector)
        if device.name != name:
            raise RuntimeError(f"a new process, which is to build the module, does not find {name}")
        context = Context(device.driver)
        module = Module(
            context, device, code, constants=constants, build_flags=flags, _isolate=False
        )
        answer = module.native_binary(), module.build_log
        # The parent does the same, so that must not crash either.
        loaded = Module(context, device, answer[0], build_flags=flags, interface=module.interface)
        for kernel in loaded.kernel_names:
            loaded.kernel(kernel)
    except (RuntimeError, ValueError) as error:
        answer = error
    with os.fdopen(int(sys.argv[1]), "wb") as file:
        pickle.dump(answer, file)
    os._exit(0)  # A compiler that has refused a module may still crash in its destructors.
