"""Division by a precomputed multiplier, as `divide` in spirv/common/index.h does it."""

import random

import pytest

from dnnl_lz import Target
from dnnl_lz._kernels import manifest
from dnnl_lz._planning.core.contracts import _divisor


def divide(n, words):
    if isinstance(words, int):
        bits, multiplier, shift = 64, words, words & 63
    else:
        bits, multiplier, shift = 32, words["multiplier"], words["shift"]
    assert multiplier < 2**bits
    assert shift < bits
    return (2 * n % 2**bits) * multiplier >> bits >> shift


@pytest.mark.parametrize(("wide", "bits"), [(False, 31), (True, 56)])
def test_quotients_are_exact_up_to_the_limit(wide, bits):
    contract = manifest.contract("sum", Target.named("xe", 1), wide)
    rng, limit = random.Random(0), 2**bits
    divisors = {*range(1, 300), limit - 1}
    for power in range(2, bits):
        divisors |= {2**power + step for step in (-1, 0, 1)}
        divisors |= {rng.randrange(2**power, 2 ** (power + 1)) for _ in range(20)}
    for divisor in divisors:
        words = _divisor(contract, divisor)
        # The error grows with the dividend, and shows first just below a multiple.
        last = (limit - 1) // divisor * divisor
        for n in (0, 1, divisor - 1, divisor, last - 1, last, limit - 1, rng.randrange(limit)):
            assert divide(n, words) == n // divisor, (n, divisor)
