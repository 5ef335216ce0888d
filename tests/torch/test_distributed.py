"""Two gloo ranks on loopback, against one process with the whole batch."""

import copy
import sys

import pytest

from tests.torch.ranks import RANKS, assert_ranks_pass
from tests.torch.support import (
    TOLERANCE,
    as_on_an_arc,
    assert_close,
    assert_same_state,
    compare,
    lzt,
    nn,
    pair,
    random,
    randomize,
    small_network,
    torch,
)
from tests.torch.test_backward import (
    checkpoint_with_a_hook_in_its_first_run,
    mode_in_the_first_run,
    with_a_tangent,
)

pytestmark = pytest.mark.differential
dist = torch.distributed


@pytest.mark.long
def test_two_ranks(tmp_path):
    assert_ranks_pass("tests.torch.test_distributed", tmp_path)


def test_without_peers_it_is_plain_batch_norm(launches):
    model, reference = pair(small_network(), sync_batch_norm=True)
    assert isinstance(model[1], lzt.SyncBatchNorm)
    compare(model, reference, random(4, 8, 8, 8))
    assert launches.count("BatchNormBackward") == 4


def sum_gradients(model):
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)


def check_layer(rank, sizes, dtype=torch.float32, channels_last=False, **options):
    """Both ranks draw the same random numbers, and each takes its share of the batch."""
    model = randomize(lzt.SyncBatchNorm(8, **options))
    model = model.double() if dtype == torch.float64 else model
    reference = randomize(nn.BatchNorm2d(8, **options)).double()
    reference.load_state_dict(model.state_dict())
    shape = (sum(sizes), 8, 8, 8)
    whole, gradient = (random(*shape, dtype=dtype, channels_last=channels_last) for _ in range(2))
    whole[: sizes[0]] += 3
    mine = whole.split(sizes)[rank].detach().requires_grad_()
    whole = whole.double().requires_grad_()
    result, expected = model(mine), reference(whole)
    result.backward(gradient.split(sizes)[rank])
    expected.backward(gradient.double())
    sum_gradients(model)
    assert_close(result, expected.split(sizes)[rank], TOLERANCE[dtype])
    assert_close(mine.grad, whole.grad.split(sizes)[rank], TOLERANCE[dtype])
    assert_same_state(model, reference, TOLERANCE[dtype])
    assert bool(lzt.report(model).fallbacks) == (dtype == torch.float64)


def check_training(rank, prepare=lambda model: model):
    model = randomize(small_network())
    reference = copy.deepcopy(model).double()
    model = lzt.convert(prepare(model), sync_batch_norm=True)
    assert len(lzt.report(model).fused) == 3
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizers = [torch.optim.SGD(module.parameters(), lr=0.1) for module in (model, reference)]
    for _ in range(3):
        whole = random(8, 8, 8, 8)
        parallel(whole.chunk(RANKS)[rank]).square().mean().backward()
        reference(whole.double()).square().mean().backward()
        assert_same_state(model, reference)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def check_unsynchronized_training(rank):
    model, reference = pair(small_network())
    parallel = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
    shares = random(8, 8, 8, 8).chunk(RANKS)
    parallel(shares[rank]).square().mean().backward()
    reference(shares[rank].double()).square().mean().div(RANKS).backward()
    sum_gradients(reference)
    assert_same_state(model, reference)


def check_second_derivatives(rank):
    model, reference = pair(small_network(), sync_batch_norm=True)
    whole = random(8, 8, 8, 8)
    for module, x in ((model, whole.chunk(RANKS)[rank].clone()), (reference, whole.double())):
        loss = module(x.requires_grad_()).square().sum()
        torch.autograd.grad(loss, x, create_graph=True)[0].square().sum().backward()
    sum_gradients(model)
    assert_same_state(model, reference, 1e-4)


def check_fused_modules(rank):
    model = lzt.convert(randomize(lzt.BatchNormReLU(8)), sync_batch_norm=True)
    reference = randomize(nn.BatchNorm2d(8)).double()
    reference.load_state_dict(model.state_dict())
    whole = random(8, 8, 8, 8)
    expected = reference(whole.double()).relu().chunk(RANKS)[rank]
    assert_close(model(whole.chunk(RANKS)[rank]), expected)
    assert model(whole[:0] if rank else whole).shape[0] == (0 if rank else 8)


def check_observed_backward_passes(rank):
    model, reference = pair(small_network()[:3], sync_batch_norm=True)
    whole, gradient = random(8, 8, 8, 8), random(8, 8, 8, 8)
    mine, share = whole.chunk(RANKS)[rank].requires_grad_(), gradient.chunk(RANKS)[rank]
    wide = whole.double().requires_grad_()
    expected = torch.autograd.grad(reference(wide), wide, gradient.double())[0].chunk(RANKS)[rank]
    for use in (with_a_tangent, checkpoint_with_a_hook_in_its_first_run, mode_in_the_first_run):
        assert_close(use(model, mine, share), expected)


def check_without_float64(rank, sizes, order):
    """Far from 0, where float32's squared mean would cancel the variance. `order` is 1 or 2."""
    model, reference = pair(nn.BatchNorm2d(8, momentum=None), sync_batch_norm=True)
    whole = random(sum(sizes), 8, 8, 8) + 100
    whole[: sizes[0]] += 3

    def differentiate(layer, x):
        result = layer(x.requires_grad_())
        (gradient,) = torch.autograd.grad(result.sin().sum(), x, create_graph=order > 1)
        if order > 1:
            (gradient,) = torch.autograd.grad(gradient.square().sum(), x)
        return result, gradient

    with as_on_an_arc():
        found = differentiate(model, whole.split(sizes)[rank].clone())
    for ours, theirs in zip(found, differentiate(reference, whole.double()), strict=True):
        assert_close(ours, theirs.split(sizes)[rank], 1e-4)
    assert_same_state(model, reference)


def check_own_group(rank):
    groups = [dist.new_group([member]) for member in range(RANKS)]
    layer = randomize(nn.BatchNorm2d(8))
    reference = copy.deepcopy(layer).double()
    model = lzt.convert(layer, sync_batch_norm=True, process_group=groups[rank])
    compare(model, reference, random(4, 8, 8, 8) + rank)


def main(store, rank):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    check_layer(rank, [4, 4])
    check_layer(rank, [5, 1], momentum=None, affine=False)
    check_layer(rank, [4, 0])
    check_layer(rank, [4, 4], torch.bfloat16, channels_last=True)
    check_layer(rank, [3, 1], torch.float64)
    check_layer(rank, [0, 2], torch.float64)
    check_training(rank)
    check_training(rank, nn.SyncBatchNorm.convert_sync_batchnorm)
    check_unsynchronized_training(rank)
    check_second_derivatives(rank)
    check_fused_modules(rank)
    check_observed_backward_passes(rank)
    check_without_float64(rank, [5, 1], 1)
    check_without_float64(rank, [0, 4], 1)
    check_without_float64(rank, [3, 2], 2)
    check_own_group(rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
