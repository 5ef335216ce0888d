"""The steps of recurrent networks spill in none of their methods."""

import pytest
from hypothesis import strategies as st

from dnnl_lz._check import trials
from tests.intel.test_primitives import exercise
from tests.primitives.recurrent_problems import METHODS, networks, only
from tests.primitives.strategies import examples, one_of


@pytest.mark.long
@examples(24, st.tuples(networks(), one_of(*METHODS)))
def test_random_networks(engine, problem):
    with only(problem[1]):
        trial = trials.rnn(engine, **problem[0], backward=True)
    for step in trial.steps:
        exercise(engine, step.primitive)
