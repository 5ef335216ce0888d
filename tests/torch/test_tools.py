"""`restore`, and PyTorch's tools that go by a layer's class."""

import copy
import importlib
import pickle

import pytest

from tests.torch.support import (
    DEVICE,
    Block,
    assert_close,
    compare,
    lzt,
    nn,
    pair,
    random,
    randomize,
    saved_and_loaded,
    small_network,
    torch,
)

pytestmark = [pytest.mark.differential, pytest.mark.filterwarnings("ignore"), pytest.mark.quick]
IMAGES = (4, 8, 8, 8)
quantization = importlib.import_module("torch.ao.quantization")


def structure(model):
    return [(type(module), sorted(vars(module))) for module in model.modules()]


@pytest.mark.parametrize("options", [{}, {"force": True}, {"sync_batch_norm": True}])
def test_restore_undoes_convert(options):
    model = nn.Sequential(*small_network(), nn.BatchNorm1d(8), nn.SyncBatchNorm(8), nn.GELU())
    before = structure(model)
    model, reference = pair(model, **options)
    compare(model.eval(), reference.eval(), random(*IMAGES))
    for converted in (saved_and_loaded(model), model):
        assert lzt.restore(converted) is converted
        assert structure(converted) == before
        assert b"dnnl_lz" not in pickle.dumps(converted)
    compare(model, reference, random(*IMAGES))
    assert len(lzt.report(lzt.convert(model)).fused) == 3


def test_restore_keeps_a_parametrization_and_a_fused_modules_relu(launches):
    model, reference = pair(nn.Sequential(nn.BatchNorm2d(8)))
    for module in (model, reference):
        nn.utils.parametrize.register_parametrization(module[0], "weight", nn.Softplus())
    compare(lzt.restore(model), reference, random(*IMAGES))
    assert not launches
    fused = lzt.restore(lzt.convert(lzt.BatchNormReLU(8, device=DEVICE), sync_batch_norm=True))
    assert type(fused.norm) is lzt.BatchNormNd
    assert fused(random(*IMAGES)).min() == 0


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm])
def test_freezing_by_class_finds_the_same_layers(kind, sync):
    layers = nn.Sequential(nn.BatchNorm1d(8), nn.BatchNorm2d(8), nn.SyncBatchNorm(8))
    expected = [isinstance(layer, kind) for layer in layers]
    lzt.convert(layers, sync_batch_norm=sync)
    assert [isinstance(layer, kind) for layer in layers] == expected
    assert [isinstance(layer, lzt.SyncBatchNorm) for layer in layers] == [sync] * 3


@pytest.mark.parametrize("layer", [lzt.BatchNormReLU, lzt.SyncBatchNorm])
def test_our_own_batch_norms_can_be_frozen(layer):
    model = layer(8, device=DEVICE)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()
    model(random(*IMAGES))
    assert not model.running_mean.any()


def test_replacing_batch_norms_keeps_every_relu():
    model = randomize(nn.Sequential(nn.Conv2d(8, 8, 1), lzt.BatchNormReLU(8), Block(project=True)))
    source = random(*IMAGES)
    expected = copy.deepcopy(model).double().eval()(source.double())
    lzt.convert(model).eval()

    synchronized = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    assert sum(type(module) is nn.SyncBatchNorm for module in synchronized.modules()) == 4
    assert list(synchronized.state_dict()) == list(model.state_dict())
    assert_close(synchronized(source), expected)

    assert not isinstance(model[1], nn.modules.batchnorm._BatchNorm)
    model[0], model[1].norm = nn.utils.fuse_conv_bn_eval(model[0], model[1].norm), nn.Identity()
    block = model[2]
    block.conv2, block.bn2 = nn.utils.fuse_conv_bn_eval(block.conv2, block.bn2), nn.Identity()
    assert_close(model(source), expected)


def test_a_fused_module_has_the_state_of_a_batch_norm():
    plain = randomize(nn.Sequential(nn.BatchNorm2d(8)))
    fused = nn.Sequential(lzt.BatchNormReLU(8, device=DEVICE))
    fused.load_state_dict(plain.state_dict())
    assert list(fused.state_dict()) == list(plain.state_dict())
    fused[0].momentum = plain[0].momentum = 0.5
    source = random(*IMAGES)
    assert_close(fused(source), plain(source).relu())
    assert_close(fused[0].running_var, plain[0].running_var)
    assert lzt.report(fused).fused == {"0.norm": "batch norm + ReLU"}
    fused[0].training = plain[0].training = False
    assert_close(fused(source), plain(source).relu())
    state = {key: 2 * value for key, value in plain.state_dict().items()}
    ours, theirs = (torch.func.functional_call(model, state, source) for model in (fused, plain))
    assert_close(ours, theirs.relu())


class Subclass(nn.BatchNorm2d):
    pass


def with_own_forward():
    layer = nn.BatchNorm2d(8)
    layer.forward = layer.forward
    return layer


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: Subclass(8), "subclass"),
        (nn.LazyBatchNorm2d, "lazy"),
        (with_own_forward, "replaced"),
        (lambda: torch.jit.script(nn.BatchNorm2d(8)), "scripted"),
    ],
)
def test_sync_batch_norm_names_the_layer_that_it_cannot_cover(build, reason):
    model = nn.Sequential(nn.BatchNorm2d(8), nn.Sequential(build()))
    with pytest.raises(ValueError, match=rf"'1\.0'.*{reason}"):
        lzt.convert(model, sync_batch_norm=True)
    assert not lzt.report(model).swapped


def test_tools_that_need_the_exact_class_raise():
    model = lzt.convert(nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU())).eval()
    with pytest.raises(AssertionError, match="fuser method"):
        quantization.fuse_modules(model, ["0", "1", "2"])
    with pytest.raises(torch.fx.proxy.TraceError):
        torch.fx.symbolic_trace(model)
    assert len(quantization.fuse_modules(lzt.restore(model), ["0", "1", "2"])[0]) == 2


@pytest.mark.parametrize("convert_first", [True, False])
def test_quantization_treats_every_layer_as_in_the_original(convert_first):
    model = nn.Sequential(
        *(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(Block(), nn.Hardswish(), nn.GroupNorm(2, 8)),
    )
    model = quantization.fuse_modules_qat(model, ["0", "1", "2"])
    converted = copy.deepcopy(model)
    if convert_first:
        lzt.convert(converted)
    for module in (model, converted):
        module.qconfig = quantization.get_default_qat_qconfig()
        quantization.prepare_qat(module, inplace=True)
    assert structure(lzt.convert(converted)) == structure(model)
    source = torch.randn(IMAGES)
    assert torch.equal(converted(source), model(source))


@pytest.mark.parametrize("layer", [lzt.BatchNormReLU, lzt.SyncBatchNorm])
def test_quantization_refuses_the_layers_that_it_would_change(layer):
    model = nn.Sequential(layer(8))
    model.qconfig = quantization.get_default_qat_qconfig()
    with pytest.raises(TypeError, match="cannot be quantized"):
        quantization.prepare_qat(model)
