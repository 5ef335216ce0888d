"""Random orders of creating, using, destroying and dropping objects, against a model."""

import contextlib
import gc

import numpy as np
import pytest
from hypothesis import HealthCheck, seed, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from dnnl_lz import ze
from dnnl_lz.ze import _core, _timeline
from tests.ze.support import churned, live_handles

PICK = st.integers(0, 7)


class Objects(RuleBasedStateMachine):
    """Each buffer holds one number. All work goes through one queue at a time, in order."""

    def __init__(self, rig, baseline):
        super().__init__()
        self.device, self.baseline = rig.device, baseline
        self.binary, self.interface = rig.module.native_binary(), rig.module.interface
        self.objects = {}
        self.values = []  # by buffer number
        self.notes = {}  # by object: a buffer's number, or a list's steps
        self.reads = []  # (array, the value that it must end with)
        self.last_queue = None

    def pick(self, cls, index):
        found = self.objects[cls]
        return found[index % len(found)]

    def expecting(self, *used, refused=False):
        """Use of anything destroyed must raise, and other use must not."""
        if refused or any(item.destroyed for item in used):
            return pytest.raises(ValueError, match=r"destroyed|closed|still open")
        return contextlib.nullcontext()

    def add(self, item, note=None):
        self.objects.setdefault(type(item), []).append(item)
        self.notes[item] = note

    @initialize()
    def start(self):
        self.add(ze.Context(self.device.driver))
        for create in (self.module, self.kernel, self.buffer, self.command_list, self.queue):
            create(0)

    @rule(index=PICK)
    def context(self, index):
        with self.expecting(source := self.pick(ze.Context, index)):
            self.add(source._share())

    @rule(index=PICK)
    def module(self, index):
        with self.expecting(context := self.pick(ze.Context, index)):
            self.add(ze.Module(context, self.device, self.binary, interface=self.interface))

    @rule(index=PICK)
    def kernel(self, index):
        with self.expecting(module := self.pick(ze.Module, index)):
            self.add(module.kernel("churn"))

    @rule(index=PICK)
    def buffer(self, index):
        with self.expecting(context := self.pick(ze.Context, index)):
            buffer = context.alloc_host(4)
            with buffer.view() as view:
                np.frombuffer(view, np.uint32)[0] = index
            self.add(buffer, len(self.values))
            self.values.append(index)

    @rule(index=PICK)
    def view(self, index):
        with self.expecting(buffer := self.pick(ze.Buffer, index)):
            self.add(buffer.view(), self.notes[buffer])

    @rule(index=PICK)
    def command_list(self, index):
        with self.expecting(context := self.pick(ze.Context, index)):
            self.add(ze.CommandList(context, self.device, in_order=True), [])

    @rule(index=PICK)
    def queue(self, index):
        with self.expecting(context := self.pick(ze.Context, index)):
            self.add(ze.CommandQueue(context, self.device))

    @rule(indices=st.tuples(PICK, PICK, PICK), steps=st.integers(1, 300))
    def launch_and_read(self, indices, steps):
        used = list(map(self.pick, (ze.CommandList, ze.Kernel, ze.Buffer), indices))
        commands, kernel, buffer = used
        with self.expecting(*used, refused=commands.closed):
            result = np.uint32([0])
            commands.append_launch(kernel, 1, 1, (buffer, steps))
            commands.append_copy(result, buffer)
            self.notes[commands].append((self.notes[buffer], steps, result))

    @rule(indices=st.tuples(PICK, PICK), close=st.integers(0, 7), fenced=st.booleans())
    def execute(self, indices, close, fenced):
        queue, commands = map(self.pick, (ze.CommandQueue, ze.CommandList), indices)
        if close and not commands.destroyed:
            commands.close()
        if id(queue) != self.last_queue:
            _timeline.finish_all()
        with self.expecting(queue, commands, refused=not commands.closed):
            queue.execute(commands, fence=ze.Fence(queue) if fenced else None)
            self.last_queue = id(queue)
            for number, steps, result in self.notes[commands]:
                self.values[number] = churned(self.values[number], steps)
                self.reads = [read for read in self.reads if read[0] is not result]
                self.reads.append((result, self.values[number]))

    @rule(index=PICK)
    def reset(self, index):
        with self.expecting(commands := self.pick(ze.CommandList, index)):
            commands.reset()
            self.notes[commands].clear()

    @rule(kind=PICK, index=PICK, drop=st.booleans())
    def let_go(self, kind, index, drop):
        cls = list(self.objects)[kind % len(self.objects)]
        item = self.pick(cls, index)
        if not drop:
            item.destroy()
        elif len(self.objects[cls]) > 1:
            self.objects[cls].remove(item)
            del self.notes[item]
            self.last_queue = None if cls is ze.CommandQueue else self.last_queue
            cycle = [item]
            cycle.append(cycle)

    @rule()
    def collect_garbage(self):
        gc.collect(1)

    def teardown(self):
        self.objects.clear()
        self.notes.clear()
        gc.collect(1)
        _timeline.finish_all()
        assert [result[0] for result, _ in self.reads] == [value for _, value in self.reads]
        assert _core.live_handles() == self.baseline or live_handles() == self.baseline


def test_any_order_gives_right_results_and_frees_everything(rig):
    baseline = live_handles()
    run_state_machine_as_test(
        seed(5)(lambda: Objects(rig, baseline)),
        settings=settings(
            max_examples=40,
            stateful_step_count=60,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
