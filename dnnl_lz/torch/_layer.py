"""What all the modules share."""

from __future__ import annotations

import torch


class Layer(torch.nn.Module):
    """A module that keeps no state beyond that of PyTorch's, so that `convert` can change a
    module's class and leave the object, with its hooks and parameters, in place.
    """

    # Why the latest call went to PyTorch, if it did.
    _fallback: str | None = None

    def _note(self, obstacle: str | None) -> None:
        if not torch.compiler.is_compiling() and obstacle != self._fallback:
            self._fallback = obstacle
