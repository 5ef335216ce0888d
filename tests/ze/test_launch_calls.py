"""The ways to call append_launch, which parses its own arguments for speed."""

import inspect
import sys

import numpy as np
import pytest

from dnnl_lz import ze
from tests.ze.support import driver_calls, no_leaks

NAMES = ("kernel", "groups", "group_size", "args")


@pytest.mark.parametrize("interned", [True, False])
@pytest.mark.parametrize("positional", range(len(NAMES) + 1))
def test_any_split_into_positional_and_keyword_arguments(rig, positional, interned):
    (x, _), (y, result) = rig.host(np.ones(8, "f4")), rig.host(np.zeros(8, "f4"))
    commands, done = rig.commands(), rig.event()
    values = (rig.module.kernel("saxpy"), 3, 2, (y, x, 2.5, 8))
    keywords = [*zip(NAMES[positional:], values[positional:], strict=True), ("signal", done)]
    spell = sys.intern if interned else "".join
    keywords = {spell(name): value for name, value in reversed(keywords)}
    assert commands.append_launch(*values[:positional], **keywords) is None
    rig.run(commands)
    assert result.tolist() == [2.5] * 6 + [0] * 2
    assert done.is_signaled


@pytest.mark.parametrize(
    ("positional", "keywords", "message"),
    [
        ((), {}, "at least 2 positional"),
        ((), {"group_size": 1}, "at least 2 positional"),
        ((1, 1, (None, None), None), {}, "at most 4 positional"),
        ((1,), {"groups": 1}, "multiple values for keyword argument 'groups'"),
        ((1,), {"grops": 1}, "unexpected keyword argument 'grops'"),
    ],
)
def test_a_wrong_call_is_refused(rig, positional, keywords, message):
    commands, kernel = rig.commands(), rig.module.kernel("optional")
    with driver_calls() as calls, pytest.raises(TypeError, match=message):
        commands.append_launch(kernel, *positional, **keywords)
    assert calls == []


def test_it_is_a_method_like_the_others(rig):
    method = ze.CommandList.append_launch
    assert tuple(inspect.signature(method).parameters) == (
        "self",
        *NAMES,
        "signal",
        "wait",
        "label",
        "nbytes",
        "flops",
    )
    assert method.__doc__.startswith("Launch `groups` work-groups")
    with pytest.raises(TypeError, match="CommandList"):
        method(rig.queue, rig.module.kernel("optional"), 1, 1, (None, None))


def test_a_launch_holds_many_objects_and_lets_them_go(rig):
    with no_leaks():
        commands, (buffer, result) = rig.commands(), rig.host(np.full(4, -1, "f4"))
        events = [rig.event() for _ in range(50)]
        for event in events:
            event.signal()
        kernel = rig.module.kernel("saxpy")
        commands.append_launch(kernel, 1, 4, (buffer, buffer, 2, 4), wait=events)
        del events, event, kernel
        rig.run(commands)
        assert result.tolist() == [-3] * 4
        del commands, buffer, result
