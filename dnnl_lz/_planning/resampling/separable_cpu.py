"""The work of spirv/loops/cpu/resampling_loop.h, and the tables by which it finds its taps."""

from __future__ import annotations

import math

import numpy as np
import numpy.typing as npt

from ..._kernels.plan import Table
from ...dtypes import S32
from ..core.builder import CPU_WIDTH, PREFETCH_BYTES, Access
from ..core.cells import spatial_strides
from ..core.contracts import limit, usual_contract
from ..core.space import Integers, ceil_div, even_part, round_up
from .separable_work import Problem, Work, is_run
from .taps import Taps

_ITEM_ELEMENTS = 1 << 18
# Of a row of pixels, so that a few such rows stay in the second cache.
_CHUNK_ELEMENTS = 1 << 14
_FARTHEST_PREFETCH = 16 << 10
# The most taps in a row that are worth a table of lookups.
_LOOKUP_TAPS = 1 << 18
_BUFFER_ELEMENTS = limit("resampling", "BUFFER_ELEMENTS", "cpu")
_WINDOW = limit("resampling", "WINDOW_ELEMENTS", "cpu")
_MAX_WINDOWS = limit("resampling", "MAX_WINDOWS", "cpu")
# A batch is long enough for its stores to the buffer to finish before they are read back, and
# short enough for its tables to stay in the first cache.
_BATCH_ELEMENTS = range(256, 2048)


def cpu_work(problem: Problem) -> Work:
    """Batches of rows where they apply, and else pixels."""
    work = _batches(problem) or _pixels(problem)
    work.ahead = _prefetch_distance(problem, work)
    work.constants["REREADS"] = all(
        ceil_div(taps.count, 2) * taps.outputs >= taps.extent
        for taps in (problem.height, problem.width)
    )
    return work


def _item_rows(problem: Problem, rows: int, row_elements: int) -> int:
    """Enough rows for a work-item to pay, while all threads get some."""
    share = ceil_div(rows, problem.builder.cpu_items(4, problem.src.nbytes + problem.dst.nbytes))
    return min(ceil_div(_ITEM_ELEMENTS, row_elements), share)


def _batches(problem: Problem) -> Work | None:
    """Rows that go through a buffer, if they are contiguous and their pixels are short."""
    inner, width = problem.inner, problem.width
    contiguous = all(is_run(problem.pixel_view(tensor, 2)) for tensor in problem.tensors)
    if inner >= CPU_WIDTH or width.weights.size * inner > _LOOKUP_TAPS or not contiguous:
        return None
    columns, starts, longest = _chunks(width, inner)
    if longest > _BUFFER_ELEMENTS:
        return None
    majors = problem.planes // inner
    rows = majors * problem.depth.outputs * problem.height.outputs
    follows_on = len(starts) == 1 and problem.dst_is_dense
    batch = min(_batch_rows(longest, columns * inner), rows) if follows_on else 1
    windows, table = _lookups(width, inner, batch, starts.repeat(columns))
    share = round_up(_item_rows(problem, rows, max(longest, columns * inner)), batch)
    stored = Access.STREAMED if problem.builder.streams(problem.dst) else Access.RUN
    is_ragged = not follows_on or math.gcd(longest, columns * inner) % CPU_WIDTH != 0
    return Work(
        CPU_WIDTH,
        (Access.RUN, stored),
        (1, 1),
        majors,
        inner,
        columns=columns,
        chunks=len(starts),
        strips=problem.height.outputs,
        strip_rows=batch,
        group_share=share,
        groups=ceil_div(rows, share) * len(starts),
        lookups=table,
        constants={"IN_BATCHES": True, "WINDOWS": windows, "IS_RAGGED": is_ragged},
    )


def _chunks(width: Taps, inner: int) -> tuple[int, Integers, int]:
    """The outputs of a chunk of a row, where each starts in src, and the most elements it reads."""
    count = ceil_div(max(width.extent, width.outputs) * inner, _BATCH_ELEMENTS.stop)
    columns = min(round_up(ceil_div(width.outputs, count), CPU_WIDTH), width.outputs)
    sources = width.sources
    starts = np.append(0, sources[0, columns::columns])
    ends = np.append(sources[-1, columns - 1 : -1 : columns] + 1, width.extent)
    return columns, starts, int((ends - starts).max()) * inner


def _pixels(problem: Problem) -> Work:
    src_view, dst_view = problem.views
    even = math.gcd(src_view.stretch, dst_view.stretch)
    planes = math.gcd(even, problem.inner if problem.inner > 1 else CPU_WIDTH)
    is_ragged = planes % CPU_WIDTH != 0
    loaded = Access.RUN if src_view.step == 1 else Access.STRIDED
    # A Writer aligns its stores by itself.
    strides = [] if is_ragged else [*spatial_strides(problem.dst), *dst_view.jumps]
    stored = Access.STREAMED if problem.builder.streams(problem.dst, strides) else Access.RUN
    images, height = problem.planes // planes * problem.depth.outputs, problem.height.outputs
    width = problem.width
    row = planes * max(width.extent, width.outputs)
    columns = ceil_div(width.outputs, ceil_div(row, _CHUNK_ELEMENTS))
    chunks = ceil_div(width.outputs, columns)
    offsets = width.sources.T * spatial_strides(problem.src)[-1]
    strip_rows = even_part(height, _item_rows(problem, images * height * chunks, row // chunks))
    strips = ceil_div(height, strip_rows)
    return Work(
        CPU_WIDTH,
        (loaded, stored if dst_view.step == 1 else Access.STRIDED),
        (src_view.step, dst_view.step),
        problem.planes // planes,
        planes,
        strips=strips,
        strip_rows=strip_rows,
        columns=columns,
        chunks=chunks,
        groups=images * strips * chunks,
        lookups=Table(offsets.tobytes()),
        constants={"IS_RAGGED": is_ragged, "ONE_VECTOR": planes == CPU_WIDTH},
    )


def _prefetch_distance(problem: Problem, work: Work) -> int:
    """Where rows or their chunks are short, as far as the next row of outputs reads."""
    height, itemsize = problem.height, problem.src.dtype.itemsize
    advance = spatial_strides(problem.src)[1] * max(round(height.extent / height.outputs), 1)
    if work.chunks > 1 and "IN_BATCHES" in work.constants:
        return advance or problem.views[0].step * problem.inner
    is_near = PREFETCH_BYTES < advance * itemsize <= _FARTHEST_PREFETCH
    return advance if is_near else PREFETCH_BYTES // itemsize


def _batch_rows(src_length: int, dst_length: int) -> int:
    """The rows of a batch: if possible, as many as end on a whole vector of dst."""
    longer = max(src_length, dst_length)
    rows = ceil_div(_BATCH_ELEMENTS.start, longer)
    whole = round_up(rows, CPU_WIDTH // math.gcd(CPU_WIDTH, dst_length))
    return whole if whole * longer < _BATCH_ELEMENTS.stop else rows


def _lookups(width: Taps, inner: int, rows: int, starts: Integers) -> tuple[int, Table]:
    """The constant WINDOWS and the Lookup structs for `rows` rows of pixels with `inner` planes.

    `starts` has, for each output, the coordinate of src with which the buffer starts.
    """
    outputs = rows * width.outputs * inner
    flat = np.minimum(np.arange(round_up(outputs, CPU_WIDTH)), outputs - 1)
    row, column, plane = np.unravel_index(flat, (rows, width.outputs, inner))
    places = (row * width.extent + width.sources[:, column] - starts[column]) * inner + plane
    count, places, windows = _cover(places.reshape(-1, _WINDOW))
    members: dict[str, npt.NDArray[np.integer]] = {
        "places": places,
        "weights": width.weights[:, column].view(np.int32),
        "windows": windows,
    }
    # A table may have many thousands of structs, so NumPy packs them, in the kernel's layout.
    contract, vectors = usual_contract("resampling", "cpu"), len(flat) // CPU_WIDTH
    words = np.zeros((vectors, width.count, contract.size_of("Lookup") // S32.itemsize), np.int32)
    for name, offset in contract.offsets("Lookup").items():
        values, start = members[name].reshape(width.count, vectors, -1), offset // S32.itemsize
        words[..., start : start + values.shape[-1]] = values.swapaxes(0, 1)
    return count, Table(words.tobytes())


def _cover(places: Integers) -> tuple[int, Integers, Integers]:
    """The fewest windows that hold each row of `places`: their count, places in them, and starts.

    Where there would be too many, the count is 0 and the places stay as they are.
    """
    starts = np.zeros((len(places), _MAX_WINDOWS), np.int64)
    within = np.full_like(places, -1)
    for n in range(_MAX_WINDOWS):
        start = np.where(within < 0, places, places.max(axis=1, keepdims=True)).min(axis=1)
        distances = places - start[:, None]
        within = np.where((within < 0) & (distances < _WINDOW), n * _WINDOW + distances, within)
        starts[:, n] = start
        if within.min() >= 0:
            return n + 1, within, starts
    return 0, places, starts
