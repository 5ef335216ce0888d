"""The module cache, in memory and on disk."""

import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._base.sized_cache import SizedCache
from dnnl_lz._kernels import module_cache
from dnnl_lz._kernels.disk_cache import DiskCache
from dnnl_lz._kernels.plan import Launch
from tests.ze.support import SAMPLE, driver_calls, failing, live_handles


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNL_LZ_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("DNNL_LZ_CACHE_LIMIT", raising=False)
    return tmp_path / "cache"


def load(value=1, **options):
    """Run the sample with a constant on a new engine, and return whether it had to compile."""
    engine = lz.Engine(**options)
    with driver_calls() as calls:
        module = engine.load_module(SAMPLE, constants={3: value})
    out = engine.from_numpy(np.int32([0, 0]))
    with engine.record() as commands:
        commands.append_launch(module.kernel("constants"), 1, 1, (out,))
    engine.execute(commands)
    assert out.numpy()[0] == value
    return "zeModuleGetNativeBinary" in calls


def test_an_engine_builds_a_module_once(engine):
    module = engine.load_module(SAMPLE, constants={3: 1, 10: 2})
    with driver_calls() as calls:
        assert engine.load_module(SAMPLE.with_suffix(".spv"), constants={10: 2, 3: 1}) is module
    assert calls == []
    module.destroy()
    assert not engine.load_module(SAMPLE, constants={3: 1, 10: 2}).destroyed


def test_an_engine_keeps_modules_up_to_a_number_of_bytes(device, monkeypatch):
    monkeypatch.setattr(module_cache, "MEMORY_LIMIT", 6 << 20)
    engine, before = lz.Engine(device), live_handles()["module"]
    first = engine.load_module(SAMPLE, constants={3: 0})
    for value in range(1, 4):
        engine.load_module(SAMPLE, constants={3: value})
        assert engine.load_module(SAMPLE, constants={3: 0}) is first
    assert live_handles()["module"] == before + 2


def test_the_least_recently_used_bytes_leave_memory():
    cache = SizedCache(100)
    for key, nbytes in [("a", 40), ("b", 30), ("b", 20), ("c", 40), ("too large", 101)]:
        cache.put(key, key.upper(), nbytes)
    assert (cache.get("a"), cache.get("too large"), cache.nbytes) == ("A", None, 100)
    cache.put("d", "D", 50)
    assert ([cache.get(key) for key in "abcd"], cache.nbytes) == (["A", None, None, "D"], 90)


def test_the_key_covers_constants_flags_and_compiler_settings(directory, monkeypatch):
    assert [load(1), load(1), load(2), load(1, large_buffers=True)] == [True, False, True, True]
    monkeypatch.setenv("IGC_EnableOptReportPrint", "0")
    assert load(1)
    assert len(list(directory.iterdir())) == 4


@pytest.mark.parametrize(
    ("has_large_registers", "spill", "flags"),
    [(True, 64, "-g -ze-opt-large-register-file"), (True, 0, "-g"), (False, 64, "-g")],
)
def test_a_kernel_that_spills_is_built_with_large_registers(
    engine, monkeypatch, has_large_registers, spill, flags
):
    def build(cache, source, constants, flag):
        """The portable driver reports no spills, so this stands in for Intel's compiler."""
        properties = SimpleNamespace(
            spill_memory=spill // len(cache._build_flags.split()), private_memory=0
        )
        kernel = SimpleNamespace(flags=cache._build_flags, properties=properties)
        return SimpleNamespace(kernel=lambda name: kernel)

    if engine.device.module.spirv_version is None:
        pytest.skip("only SPIR-V is built again")
    assert not (module_cache._has_large_registers(engine.device) and engine.device.type == "cpu")
    monkeypatch.setattr(module_cache, "_has_large_registers", lambda _: has_large_registers)
    monkeypatch.setattr(module_cache.ModuleCache, "module", build)
    cache = module_cache.ModuleCache(engine.context, engine.device, "-g")
    launch = Launch("sum", {}, (1, 1, 1), (1, 1, 1), (), 0)
    assert cache.shipped(launch, engine._target).flags == flags


def test_a_damaged_or_refused_entry_is_built_again(directory):
    assert load()
    (entry,) = directory.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [load(), load()] == [True, False]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DiskCache, "load", lambda self, key: b"not for this device")
        assert load()


def test_an_unusable_cache_only_costs_time(directory):
    directory.write_text("a file, where the directory should be")
    assert load()
    directory.unlink()
    with failing("zeModuleGetNativeBinary"):
        assert lz.Engine().load_module(SAMPLE).kernel_names
    assert not directory.exists()


def test_the_variables(directory, monkeypatch):
    assert DiskCache.from_environment().directory == directory
    monkeypatch.delenv("DNNL_LZ_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    assert DiskCache.from_environment().directory == directory / "dnnl_lz"
    monkeypatch.setenv("DNNL_LZ_CACHE_LIMIT", "0")
    assert DiskCache.from_environment() is None
    monkeypatch.setenv("DNNL_LZ_CACHE_LIMIT", "1G")
    with pytest.raises(ValueError, match="DNNL_LZ_CACHE_LIMIT must be a number of bytes"):
        lz.Engine()


def test_any_changed_byte_or_swapped_file_is_noticed(tmp_path):
    cache = DiskCache(tmp_path)
    cache.store(b"key", b"binary")
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    for at in range(len(whole)):
        entry.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert cache.load(b"key") is None
    entry.write_bytes(whole)
    assert cache.load(b"key") == b"binary"
    entry.rename(cache._path(b"other"))
    assert cache.load(b"other") is None


def test_a_full_disk_leaves_the_old_entry_and_no_litter(tmp_path, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise OSError("No space left on device")

    cache = DiskCache(tmp_path)
    cache.store(b"key", b"old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    cache.store(b"key", b"new")
    assert cache.load(b"key") == b"old"
    assert len(list(tmp_path.iterdir())) == 1


def test_the_least_recently_used_go_and_other_files_stay(tmp_path):
    (tmp_path / "notes.bin").write_bytes(bytes(5000))
    cache = DiskCache(tmp_path, limit=3500)
    for age, key in enumerate([b"a", b"b", b"c"]):
        cache.store(key, bytes(1000))
        os.utime(cache._path(key), (age, age))
    cache.load(b"a")
    cache.store(b"d", bytes(1000))
    cache.store(b"too large", bytes(4000))
    assert [key for key in (b"a", b"b", b"c", b"d") if cache.load(key)] == [b"a", b"c", b"d"]
    assert (tmp_path / "notes.bin").exists()


def test_writers_keep_to_the_limit_without_measuring_at_each_store(tmp_path):
    writers = [DiskCache(tmp_path, limit=200_000) for _ in range(2)]
    with mock.patch.object(os, "scandir", wraps=os.scandir) as scandir:
        for key in range(100):
            writers[key % 2].store(b"%d" % key, bytes(968))
    assert 2 <= scandir.call_count < 20
    for key in range(100, 220):
        writers[key % 2].store(b"%d" % key, bytes(968))
        assert len(list(tmp_path.iterdir())) == min(key + 1, 200)
