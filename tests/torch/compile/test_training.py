"""Both passes together: what is saved between them, and what PyTorch may put around them."""

import copy
import sys
import weakref

import pytest

from tests.torch.compile.support import (
    assert_all_close,
    compare,
    compiled,
    in_float64,
    learning,
    left,
    primitives,
)
from tests.torch.ranks import RANKS, assert_ranks_pass
from tests.torch.support import DEVICE, Block, assert_same_state, lzt, nn, random, randomize, torch

pytestmark = [pytest.mark.differential, pytest.mark.long]
dist = torch.distributed


def blocks():
    return randomize(nn.Sequential(Block(project=True), nn.MaxPool2d(2), Block()))


class Perceptron(nn.ModuleList):
    def forward(self, x):
        for layer in self:
            x = layer(x).tanh()
        return x


def deep_perceptron(width=16):
    return randomize(Perceptron(nn.Linear(width, width) for _ in range(4)))


def test_batch_norms_take_their_adds_and_relus_and_images_stay_channels_last():
    report = compare(blocks(), learning(4, 8, 6, 6))
    assert not {"EltwiseBackward"} & set(primitives(report))
    # One for the result, and one each for the gradients that come in and go out.
    assert primitives(report).count("Reorder") <= 3


def test_fused_pairs_also_run_outside_a_program(monkeypatch):
    from dnnl_lz.torch._compile.operators import RULES

    for name in ("batch_norm_relu", "attention_backward", "max_pool_backward"):
        monkeypatch.delitem(RULES, name)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = blocks()

        def forward(self, x):
            y = self.blocks(x).repeat(1, 1, 1, 4)
            return nn.functional.scaled_dot_product_attention(y, y, y)

    stays = {"batch_norm_relu", "attention_backward", "max_pool_backward"}
    compare(Model(), learning(4, 8, 8, 8), stays=stays, tolerance=1e-4)


def test_steps_of_an_optimizer(as_on_a_gpu):
    model = blocks()
    reference = in_float64(model)
    batches = [random(4, 8, 6, 6) for _ in range(3)]
    for run, dtype in ((compiled(model), torch.float32), (reference, torch.float64)):
        optimizer = torch.optim.SGD(run.parameters(), 0.1, momentum=0.9)
        for x in batches:
            optimizer.zero_grad()
            run(x.to(dtype)).square().mean().backward()
            optimizer.step()
    assert_same_state(model, reference, 1e-3)


def test_a_hook_may_change_the_layout_of_what_is_saved():
    model = blocks()
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
        compare(model, learning(4, 8, 6, 6))


def test_two_forward_passes_before_their_backward_ones():
    model = deep_perceptron()
    reference, inputs = in_float64(model), [random(4, 16), random(4, 16)]
    for run, dtype in ((compiled(model), torch.float32), (reference, torch.float64)):
        for loss in [run(x.to(dtype)).square().sum() for x in inputs]:
            loss.backward()
    assert_same_state(model, reference)


def test_a_later_backward_pass_may_retain_its_graph():
    run, x = compiled(lambda x: (x * 2).sin().sum()), learning(16)
    run(x).backward()
    loss = run(x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_all_close(x.grad, 6 * (x * 2).cos())


def test_checkpointing():
    class Model(nn.Sequential):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(self[0], x, use_reentrant=False)

    layer = nn.TransformerEncoderLayer(32, 2, 32, dropout=0.0, batch_first=True)
    report = compare(randomize(Model(layer)), learning(2, 5, 32))
    assert primitives(report).count("AttentionForward") == 2


def test_a_backward_pass_frees_saved_tensors_as_it_goes(monkeypatch):
    from dnnl_lz.torch._compile import partition, runners

    monkeypatch.setattr(partition, "_SMALLEST_PART_BYTES", 1)
    model, saved, alive, call = deep_perceptron(), [], [], runners.Runner.__call__

    def count(self, inputs):
        alive.append(sum(storage() is not None for storage in saved))
        outputs = call(self, inputs)
        if not saved:
            saved.extend(weakref.ref(x.untyped_storage()) for x in outputs)
        return outputs

    monkeypatch.setattr(runners.Runner, "__call__", count)
    compare(model, learning(4, 16))
    # The caller holds the last of the four results.
    assert alive[1] == 4 and alive[-1] <= 2


def test_the_first_parts_of_a_backward_pass_are_the_smallest(monkeypatch):
    from dnnl_lz.torch._compile import partition, runners

    monkeypatch.setattr(partition, "_SMALLEST_PART_BYTES", 1)
    monkeypatch.setattr(partition, "_PARTS", 2)
    layers = [layer for _ in range(16) for layer in (nn.Linear(16, 16, bias=False), nn.Tanh())]
    counts, call = [], runners.Runner.__call__
    monkeypatch.setattr(
        runners.Runner, "__call__", lambda self, x: counts.append(len(x)) or call(self, x)
    )
    compare(nn.Sequential(*layers).to(DEVICE), learning(4, 16))
    first, *later = counts[1:]
    assert 2 * first < max(later)


def test_two_ranks(tmp_path):
    assert_ranks_pass("tests.torch.compile.test_training", tmp_path)


def run_a_rank(store, rank):
    """Against one process with the whole batch. Small buckets make Dynamo cut the graph."""
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    model = deep_perceptron(512)
    reference = copy.deepcopy(model).double()
    shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    run = torch.compile(shared, backend="dnnl_lz")
    optimizers = [torch.optim.SGD(x.parameters(), 0.5) for x in (model, reference)]
    with lzt.compile_report() as report:
        for _ in range(3):
            x = torch.randn(RANKS, 4, 512).to(DEVICE)
            y, expected = run(x[rank]), reference(x.double())
            assert_all_close(y, expected[rank])
            for result, optimizer in zip((y, expected), optimizers, strict=True):
                optimizer.zero_grad()
                result.square().mean().backward()
                optimizer.step()
            assert_same_state(model, reference)
    assert not left(report)
    assert sum(graph.kind == "backward" for graph in report.graphs) > 1
    dist.destroy_process_group()


if __name__ == "__main__":
    run_a_rank(sys.argv[1], int(sys.argv[2]))
