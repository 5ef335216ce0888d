"""Window: the geometry of pooling along one axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..core.space import ceil_div

# Coordinates, padding and windows must add up within a kernel's 32-bit integers.
MAX_EXTENT = 2**29


@dataclass(frozen=True)
class Window:
    """One spatial axis. The defaults describe an axis that a tensor does not have."""

    image: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        """The distance from the first tap to just past the last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def pooled(self) -> int:
        """The number of windows."""
        room = self.image + self.before + self.after - self.span
        if not self.ceil_mode:
            # oneDNN divides as C does, so a window may overhang by less than a stride.
            return max((room // self.stride if room >= 0 else -(-room // self.stride)) + 1, 0)
        last = -(-room // self.stride)
        starts_past_image = last * self.stride >= self.image + self.before
        return max(last + 1 - starts_past_image, 0)

    @property
    def is_global(self) -> bool:
        """Whether there is one window, which is exactly the image."""
        whole = self.kernel == self.span == self.image
        return whole and self.before == 0 and self.pooled == 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the image."""
        return (self.pooled - 1) * self.stride + self.span - self.before - self.image

    @property
    def reach(self) -> int:
        """The most windows whose spans can hold one element, if the image had no end."""
        return ceil_div(self.span, self.stride)

    @property
    def period(self) -> int:
        """How many windows apart those are that have a tap at one element."""
        return self.dilation // math.gcd(self.stride, self.dilation)

    @property
    def most_taps(self) -> int:
        """The most taps that a window has inside the image."""
        return min(self.kernel, ceil_div(self.image, self.dilation))

    @property
    def most_windows(self) -> int:
        """The most windows that have a tap at one element."""
        return ceil_div(min(self.reach, self.pooled), self.period)

    @property
    def useful_taps(self) -> int:
        """A bound on the taps of all windows that lie inside the image."""
        return min(self.pooled * self.most_taps, self.image * self.most_windows)

    def has_empty_window(self) -> bool:
        """Whether some window has no tap inside the image."""
        if not self.pooled:
            return False
        if not self.image or self.before >= self.span or self.overhang >= self.span:
            return True
        if self.dilation <= self.image:
            return False
        # The taps of a window that starts in the padding can step over the whole image.
        count = min(ceil_div(self.before, self.stride), self.pooled)
        # Such a start has a remainder of `image` or more, so this shift changes its quotient.
        shifted, plain = (
            _floor_sum(count, self.stride, shift - self.before, self.dilation)
            for shift in (self.dilation - self.image, 0)
        )
        return shifted > plain


def _floor_sum(count: int, slope: int, start: int, divisor: int) -> int:
    """The sum of ``(slope * n + start) // divisor`` over n below `count`, by Euclid's steps."""
    total = 0
    while count:
        total += slope // divisor * (count * (count - 1) // 2) + start // divisor * count
        slope %= divisor
        # What is left counts the lattice points under a line, so the axes can change places.
        count, start = divmod(slope * count + start % divisor, divisor)
        slope, divisor = divisor, slope
    return total
