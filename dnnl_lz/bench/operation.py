"""What a benchmark case is: an operation on one shape, type and layout.

Each module of `families` defines one Operation. The peers' runners in benchmarks/ share its
tensors, its byte count and its expectations. They hand it their library, which this package never
imports.
"""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import numpy.typing as npt

from .. import dtypes
from .._kernels.target import Target
from .._runtime.memory import Memory
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import Primitive
from .sampling import Array, Expected, Fetch, Sample, allowed_error, ends

Shape = tuple[int, ...]
Direction = Literal["forward", "backward"]
# PyTorch's tensors by name, and a function from them to the output, or to a tuple of outputs with
# the main one first. A compiler drops what is not returned.
Tensors = dict[str, Any]
Function = Callable[[Tensors], Any]

_LAYOUTS_BY_RANK = {3: {"nhwc": "nwc"}, 5: {"nhwc": "ndhwc", "nChw16c": "nCdhw16c"}}


@dataclass(frozen=True)
class Work:
    """What PyTorch runs: `function` is timed, or by torch.compile `for_compiler`, if there is one.

    `prepare` is not timed, and adds inputs, such as what a forward pass saves. With `autograd`,
    `function` is a forward pass with gradients on, and a backward case times its gradient. A GPU
    runs the fastest right one of the functions `on_a_gpu` instead, if there are any.
    """

    function: Function
    prepare: Callable[[Tensors], Tensors] = lambda inputs: {}
    for_compiler: Function | None = None
    autograd: bool = False
    on_a_gpu: tuple[Function, ...] = ()


class Operation(ABC):
    """A primitive's options, as a frozen dataclass. A `mode` of "backward..." is a gradient."""

    # The class of dnnl_lz's primitive for the gradient, if there is one. It takes the forward.
    backward: ClassVar[Any]
    # Whether the backward pass needs a whole tensor of the forward pass, src or dst.
    saves_a_tensor: ClassVar[bool] = True
    # Whether it can take an output of the forward pass, which then has to run first.
    needs_forward: ClassVar[bool] = True
    # The inputs whose numbers are small and centred on 0.
    centred: ClassVar[tuple[str, ...]] = ("weights",)

    @property
    def family(self) -> str:
        """The name of the module that defines the operation."""
        return type(self).__module__.rpartition(".")[2]

    def src(self, case: Case) -> MemoryDesc:
        """The first input."""
        return case.describe(case.shape)

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        """The large inputs of the forward pass, which hold random numbers."""
        return {"src": case.src}

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        """The small inputs, such as a scale for each channel."""
        return {}

    def magnitude(self, case: Case, name: str) -> float:
        """The power of two around which the values of a small input lie."""
        return 1.0

    def mask(self, case: Case) -> Array | None:
        """Zeros and -inf that are broadcast and added to src beforehand, if any."""
        return None

    def dst(self, case: Case) -> MemoryDesc:
        """The output of the forward pass."""
        return case.src

    def output(self, case: Case) -> str:
        """The name of the main output."""
        return "diff_src" if case.is_backward else "dst"

    def nbytes(self, case: Case) -> int:
        """The bytes counted: the same for every library, whatever it really moves.

        By default, each large input and output once.
        """
        saved = [case.src] if case.is_backward and self.saves_a_tensor else []
        return sum(map(data_bytes, [*self.sources(case).values(), case.dst, *saved]))

    def footprint(self, case: Case) -> int:
        """No more than the distinct bytes that one call touches."""
        return data_bytes(case.src) + data_bytes(case.dst)

    def flops(self, case: Case) -> int | None:
        """The additions and multiplications counted, where arithmetic can limit the speed."""
        return None

    def prepare(self, primitive: Primitive, inputs: Mapping[str, Memory]) -> dict[str, Memory]:
        """Inputs that dnnl_lz's `primitive` takes in a form of its own, made outside the timing."""
        return {}

    def suits_a_compiler(self) -> bool:
        """Whether torch.compile could run anything but what eager PyTorch does."""
        return True

    @abstractmethod
    def forward(self, engine: Engine | Target, case: Case) -> Primitive:
        """dnnl_lz's primitive for the forward pass."""

    @abstractmethod
    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        """What `case` must give for `inputs`. The main output is first; peers check no other."""

    @abstractmethod
    def pytorch(self, torch: Any, case: Case) -> Work:
        """The fastest way that we know to write `case` with the module `torch`."""

    @abstractmethod
    def onednn(self, dnnl: Any, case: Case) -> Any:
        """oneDNN's primitive for the forward pass, from the module benchmarks.peers.onednn.

        Its gradient is that module's ``<family>_<mode>``. Where oneDNN cannot fuse, this is a
        pair, whose second works in place on the first's dst, and takes the inputs that are left.
        """


@dataclass(frozen=True)
class Case:
    """One operation on one shape, type and layout. "nchw" is the plain layout of any rank."""

    name: str
    operation: Operation
    shape: Shape
    dtype: str = "f32"
    layout: str = "nchw"

    @property
    def label(self) -> str:
        """The name and shape, which the cases that differ only in type and layout share."""
        return f"{self.name} {'x'.join(map(str, self.shape))}"

    @property
    def variant(self) -> str:
        return f"{self.dtype} {self.layout}"

    @property
    def mode(self) -> str:
        return getattr(self.operation, "mode", "forward")

    @property
    def is_backward(self) -> bool:
        return self.mode.startswith("backward")

    @property
    def output(self) -> str:
        """The name of the main output."""
        return self.operation.output(self)

    @property
    def src(self) -> MemoryDesc:
        return self.operation.src(self)

    @property
    def dst(self) -> MemoryDesc:
        return self.operation.dst(self)

    @property
    def inputs(self) -> dict[str, MemoryDesc]:
        """The large inputs of the forward pass, and of the backward pass if that is timed."""
        gradient = {"diff_dst": self.dst} if self.is_backward else {}
        return self.operation.sources(self) | gradient

    @property
    def parameters(self) -> dict[str, npt.NDArray[Any]]:
        """The values of the small inputs: random, positive, and the same for every library."""
        descs = self.operation.parameters(self)
        return {
            name: _parameter(name, desc, self.operation.magnitude(self, name))
            for name, desc in descs.items()
        }

    @property
    def nbytes(self) -> int:
        return self.operation.nbytes(self)

    @property
    def footprint(self) -> int:
        return self.operation.footprint(self)

    @property
    def flops(self) -> int | None:
        return self.operation.flops(self)

    @property
    def corners(self) -> Sample:
        """The usual sample: both ends of the first two axes."""
        return ends(self.shape[0]), ends(self.shape[1])

    def describe(self, shape: Shape) -> MemoryDesc:
        """A tensor of this case's type and layout."""
        if self.layout == "nchw":
            return MemoryDesc(shape, self.dtype)
        layout = _LAYOUTS_BY_RANK.get(len(shape), {}).get(self.layout, self.layout)
        return MemoryDesc(shape, self.dtype, layout)

    def along(self, axis: int) -> MemoryDesc:
        """A tensor that has one value for each position on `axis`, and broadcasts to src."""
        shape = [1] * len(self.shape)
        shape[axis] = self.shape[axis]
        return MemoryDesc(shape, self.dtype)

    def parameter(self, name: str) -> Array:
        """A small input, for the reference."""
        return self.parameters[name].astype(np.float64)

    def main_output(self, sample: Sample, values: Array, allowed: Array | None = None) -> Expected:
        """The expectation of the main output; by default, to the precision of its type."""
        if allowed is None:
            allowed = allowed_error(values, dtypes.short_name(self.dst.dtype))
        return Expected(self.output, sample, values, allowed)

    def enlarged(self, factor: int) -> Case:
        """The same case on a batch `factor` times as large."""
        return replace(self, shape=(self.shape[0] * factor, *self.shape[1:]))


def data_bytes(desc: MemoryDesc) -> int:
    """The size of a tensor without its block padding."""
    return desc.size * dtypes.bits(desc.dtype) // 8


def _parameter(name: str, desc: MemoryDesc, magnitude: float) -> npt.NDArray[Any]:
    """Exact in bf16, so a library may hold the values in any type."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    return (generator.integers(64, 192, desc.shape) / 128 * magnitude).astype(desc.dtype)
