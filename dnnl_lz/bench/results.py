"""The measurements of one run, by dnnl_lz or by a peer, and their JSON file."""

from __future__ import annotations

import json
import math
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .operation import Case

FORMAT = "dnnl-lz bench 1"
_ERROR_LENGTH = 300
# A file has these fields of a result only where they are known.
_OPTIONAL = "flops", "copy_bandwidth"


@dataclass(frozen=True)
class Result:
    """One library's time for one case, or the `error` that kept it from being timed.

    `scratch_share` is temporary memory over the size of the input. The two growths are the factors
    by which time and scratch memory grow on a batch ten times as large. A product has `flops`,
    its additions and multiplications. `copy_bandwidth` is that of a large copy timed beside it.
    """

    library: str
    label: str
    variant: str
    nbytes: int
    seconds: float | None = None
    error: str | None = None
    implementation: str | None = None
    scratch_share: float | None = None
    time_growth: float | None = None
    scratch_growth: float | None = None
    flops: int | None = None
    copy_bandwidth: float | None = None

    def __post_init__(self) -> None:
        for name in ("library", "label", "variant"):
            _require_text(name, getattr(self, name))
        for name in ("error", "implementation"):
            _require_text(name, getattr(self, name) or "")
        _require_positive("nbytes", self.nbytes)
        if self.error is None or self.seconds is not None:
            _require_positive("seconds", self.seconds)
        for name in ("scratch_share", "time_growth", "scratch_growth"):
            _require_positive(name, getattr(self, name) or 1)
        for name in _OPTIONAL:
            if getattr(self, name) is not None:
                _require_positive(name, getattr(self, name))

    @property
    def dtype(self) -> str:
        return self.variant.partition(" ")[0]

    @property
    def flop_rate(self) -> float | None:
        """Operations a second, for a product that was timed."""
        return self.flops / self.seconds if self.flops and self.seconds else None

    @classmethod
    def of(cls, library: str, case: Case, **fields: Any) -> Result:
        return cls(library, case.label, case.variant, case.nbytes, flops=case.flops, **fields)

    @classmethod
    def failure(cls, library: str, case: Case, error: BaseException) -> Result:
        text = " ".join(f"{type(error).__name__}: {error}".split())
        return cls.of(library, case, error=text[:_ERROR_LENGTH])


@dataclass
class Run:
    """What one program measured. `copy_bandwidth` is bytes read plus written, a second."""

    software: str
    device: str
    device_type: str
    copy_bandwidth: float
    threads: int | None = None
    results: list[Result] = field(default_factory=list)
    overheads: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("software", "device", "device_type"):
            _require_text(name, getattr(self, name))
        _require_positive("copy_bandwidth", self.copy_bandwidth)
        if not all(isinstance(value, int | float) for value in self.overheads.values()):
            raise ValueError("overheads must be numbers")

    def save(self, path: Path) -> None:
        fields = asdict(self)
        for result in fields["results"]:
            for name in _OPTIONAL:
                if result[name] is None:
                    del result[name]
        path.write_text(json.dumps({"format": FORMAT, **fields}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Run:
        """Read a saved run. Raises ValueError, naming the file, if it holds anything else."""
        try:
            fields = json.loads(path.read_bytes())
            if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
                raise ValueError(f"its format is not {FORMAT!r}")
            results = [Result(**result) for result in fields.pop("results", ())]
            return cls(**fields, results=results)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path} does not hold benchmark results: {error}") from None


class ResultLog:
    """Adds results to `run`, shows progress on stderr and keeps the file at `path` current.

    A run that is cut off therefore keeps all that it has measured. The results of an `earlier`
    run are kept too, except those that are measured again. With `best`, the faster time of the
    two stays, as does the faster copy; a new failure still replaces a time.
    """

    def __init__(
        self,
        run: Run,
        total: int,
        path: Path | None,
        earlier: Run | None = None,
        *,
        best: bool = False,
    ) -> None:
        self._run = run
        self._total = total
        self._path = path
        self._count = 0
        self._best = best
        if earlier is not None:
            setting = (earlier.software, earlier.device, earlier.threads)
            if setting != (run.software, run.device, run.threads):
                raise ValueError(
                    f"{path} holds {earlier.software} on {earlier.device}, and cannot be updated "
                    "with another version, device or thread count"
                )
            run.results = list(earlier.results)
            if best:
                run.copy_bandwidth = max(run.copy_bandwidth, earlier.copy_bandwidth)
            run.overheads = earlier.overheads | run.overheads

    def add(self, result: Result) -> None:
        kept = {(each.library, each.label, each.variant): each for each in self._run.results}
        key = result.library, result.label, result.variant
        was_faster = key in kept and (kept[key].seconds or math.inf) < (result.seconds or 0)
        if not (self._best and was_faster):
            kept[key] = result
        self._run.results = list(kept.values())
        self._count += 1
        # A pipe or a terminal cannot be rewritten, and gets the run once, when it is whole.
        if self._path is not None and (self._path.is_file() or not self._path.exists()):
            self._run.save(self._path)
        outcome = f"FAILED: {result.error}"
        if result.seconds is not None:
            outcome = (
                f"{result.seconds * 1e6:.1f} us, {result.nbytes / result.seconds / 1e9:.1f} GB/s"
            )
        if result.flop_rate:
            outcome += f", {result.flop_rate / 1e12:.3g} TFLOP/s"
        count = f"[{self._count}/{self._total}]"
        print(
            f"{count} {result.library}: {result.label} {result.variant}: {outcome}",
            file=sys.stderr,
            flush=True,
        )


def _require_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text; got {value!r}")


def _require_positive(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}")
