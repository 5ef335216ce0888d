"""How close oneDNN's results must be."""

from dnnl_lz._reference import Estimate, assert_within

# Both sides round, and oneDNN adds long sums up one term after another.
SLACK = 4


def assert_agree(trial, theirs, floor=0.0):
    """oneDNN gives the same outputs, and they lie within the bounds that ours were held to."""
    assert theirs.keys() == trial.expected.keys()
    for name, (value, error) in trial.expected.items():
        assert_within(theirs[name], Estimate(value, SLACK * error + floor), f"oneDNN's {name}")
