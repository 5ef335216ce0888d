"""What every public class owes its user: docs, a stub, a repr, and no way to crash."""

import ast
import copy
import functools
import inspect
import itertools
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz._runtime.runner import Runner
from tests.ze.support import no_leaks

PUBLIC = [getattr(ze, name) for name in ze.__all__ if callable(getattr(ze, name))]
PUBLIC += [lz.Engine, lz.Memory, lz.MemoryPool, Runner]
CLASSES = [item for item in PUBLIC if inspect.isclass(item)]
COMPILED = [cls for cls in CLASSES if not inspect.getmodule(cls).__file__.endswith(".py")]

MAKERS = {
    ze.Context: lambda rig: ze.Context(rig.device.driver),
    ze.Buffer: lambda rig: rig.context.alloc_host(64),
    ze.Module: lambda rig: ze.Module(
        rig.context, rig.device, rig.module.native_binary(), interface=rig.module.interface
    ),
    ze.Kernel: lambda rig: rig.module.kernel("saxpy"),
    ze.CommandList: lambda rig: rig.commands(),
    ze.CommandQueue: lambda rig: ze.CommandQueue(rig.context, rig.device),
    ze.Fence: lambda rig: ze.Fence(rig.queue),
    ze.EventPool: lambda rig: ze.EventPool(rig.context, 4),
    ze.Event: lambda rig: rig.event(),
}


def own_members(cls):
    """The public methods and properties that `cls` gets from this package."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("dnnl_lz")]
    return {
        name: member
        for base in reversed(bases)
        for name, member in vars(base).items()
        if not name.startswith("_") and hasattr(member, "__get__")
    }


def stubbed_members(cls):
    """The parameter names of each member that the stubs give `cls`; None for an attribute."""
    members = {}
    for base in reversed(cls.__mro__[:-1]):
        stub = Path(lz.__file__).parents[1] / f"{base.__module__.replace('.', '/')}.pyi"
        classes = [node for node in ast.parse(stub.read_text()).body if hasattr(node, "bases")]
        for node in next(node for node in classes if node.name == base.__name__).body:
            if isinstance(node, ast.AnnAssign):
                members[node.target.id] = None
            elif "property" in map(ast.unparse, node.decorator_list):
                members[node.name] = None
            else:
                names = [item.arg for item in ast.walk(node.args) if isinstance(item, ast.arg)]
                members[node.name] = set(names) - {"self"}
    return {name: value for name, value in members.items() if not name.startswith("_")}


def parameters_of(cls, name):
    member = getattr(cls, name)
    return set(inspect.signature(member).parameters) - {"self"} if callable(member) else None


@pytest.mark.parametrize("item", PUBLIC, ids=lambda item: item.__name__)
def test_every_public_name_has_a_docstring(item):
    # A dataclass without a docstring gets its signature, which has no full stop.
    assert (item.__doc__ or "").strip().endswith(".")
    if inspect.isclass(item):
        members = own_members(item)
        assert [name for name in members if not getattr(item, name).__doc__] == []


@pytest.mark.parametrize("cls", COMPILED, ids=lambda cls: cls.__name__)
def test_stubs_match_the_compiled_classes(cls):
    assert stubbed_members(cls) == {name: parameters_of(cls, name) for name in own_members(cls)}


@pytest.mark.parametrize("cls", [cls for cls in CLASSES if cls is not Runner])
def test_every_class_has_a_repr_of_its_own(cls):
    assert cls.__repr__ is not object.__repr__


@pytest.mark.parametrize("cls", MAKERS, ids=lambda cls: cls.__name__)
def test_the_life_of_an_object(rig, cls):
    with no_leaks():
        with MAKERS[cls](rig) as item:
            assert item.handle > 0
            assert repr(item).startswith(f"<{cls.__name__} ")
            assert weakref.ref(item)() in {item}
            for duplicate in (pickle.dumps, copy.copy):
                with pytest.raises(TypeError):
                    duplicate(item)
        assert item.destroyed
        assert repr(item).endswith(", destroyed>")
        with pytest.raises(ValueError, match=f"this {cls.__name__} was destroyed"):
            _ = item.handle
        item.destroy()


def test_reprs_say_what_matters(rig):
    assert repr(rig.module.kernel("saxpy")) == "<Kernel saxpy(pointer, pointer, float32, int32)>"
    assert repr(rig.context.alloc_host(12)).startswith("<Buffer of 12 host bytes at 0x")
    assert repr(rig.commands(in_order=True)).endswith("open, in order>")
    assert rig.device.name in repr(rig.device)
    assert rig.device.name in repr(rig.device.driver)


def call_member(target, name, *arguments):
    return getattr(target, name)(*arguments)


def provoke(function, values):
    """Call `function` with each short list of `values`. It may only return or raise cleanly."""
    outcomes = set()
    for count in range(3):
        for arguments in itertools.product(values, repeat=count):
            try:
                function(*arguments)
                outcomes.add(None)
            except (TypeError, ValueError, BufferError) as error:
                outcomes.add(type(error))
    return outcomes


@pytest.mark.parametrize("cls", MAKERS, ids=lambda cls: cls.__name__)
def test_no_call_crashes(rig, cls):
    values = [None, 0, 1, -1, 2**70, "x", np.zeros(4), rig.device, rig.device.driver]
    for make in MAKERS.values():
        values += [make(rig), make(rig)]
        values[-1].destroy()
    outcomes = provoke(cls, values) | provoke(lambda *args: cls.__new__(cls, *args), values)
    item, destroyed = MAKERS[cls](rig), MAKERS[cls](rig)
    destroyed.destroy()
    blank = [cls.__new__(cls)] if cls in (ze.Buffer, ze.Kernel, ze.Event) else []
    for target in (item, destroyed, *blank):
        # These would wait for ever, or spoil the test of the other methods.
        skipped = {"wait", "destroy", "close"} if target is item else set()
        for name in sorted(own_members(cls).keys() - skipped - {"from_file"}):
            outcomes |= provoke(functools.partial(call_member, target, name), values)
        assert repr(target)
    assert {TypeError, ValueError} <= outcomes
