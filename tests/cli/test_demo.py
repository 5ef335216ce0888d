import io
import pickle
import sys

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz.cli import _input_file, main
from tests.tools import require_module

PIXELS = np.random.default_rng(0).integers(0, 256, (11, 13, 3), np.uint8)
PIXELS[0, 0] = 255
PLANES = PIXELS.transpose(2, 0, 1)[np.newaxis]


@pytest.fixture
def pillow():
    return require_module("PIL.Image")


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def load(tmp_path, content, channels=None):
    (tmp_path / "input").write_bytes(content)
    return _input_file.load(tmp_path / "input", channels)[0]


def refusal(tmp_path, content, capsys):
    (tmp_path / "input").write_bytes(content)
    assert main(["demo", str(tmp_path / "input")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(tmp_path / "input") in line
    return line


def test_without_a_file_it_runs_all_five_primitives(capsys):
    assert main(["demo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    steps = [line.split("  ")[0] for line in lines if " us " in line]
    assert steps == ["LRN", "batch norm", "sum", "max pooling", "mean"]


@pytest.mark.parametrize(
    "array",
    [PIXELS, np.float64(3), np.full((9, 9), 7), np.zeros(4), np.arange(120).reshape(2, 3, 1, 4, 5)],
    ids=["pixels", "scalar", "constant", "zeros", "volumes"],
)
def test_any_rank_runs_and_passes_the_check(array, tmp_path, capsys):
    np.save(tmp_path / "input.npy", array)
    assert main(["demo", str(tmp_path / "input.npy")]) == 0
    assert "Every output matches" in capsys.readouterr().out


def test_a_wrong_result_fails(monkeypatch, capsys):
    right = lz.primitives.Sum
    monkeypatch.setattr(lz.primitives, "Sum", lambda *args: right(*args, scales=[1, 1.01]))
    assert main(["demo"]) == 1
    assert "sum (float32) is wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    "array",
    [
        *(PIXELS.astype(dtype) for dtype in ("u1", "i2", "u8", "f2", ">f4", "f8", "g")),
        PIXELS * 1e300,
        np.asfortranarray(PIXELS),
        PIXELS[np.newaxis],
        PLANES,
        PLANES[0],
    ],
    ids=lambda array: f"{array.dtype.str}{array.shape}",
)
def test_arrays_of_the_same_picture_read_alike(array, tmp_path):
    np.testing.assert_allclose(load(tmp_path, saved(array)), PLANES / 255, rtol=1e-6)


def test_the_channel_axis_can_be_named(tmp_path):
    assert load(tmp_path, saved(PIXELS), "first").shape == (1, 11, 13, 3)
    assert load(tmp_path, saved(PLANES), "last").shape == (1, 13, 3, 11)


def test_booleans_and_the_most_negative_integer(tmp_path):
    assert load(tmp_path, saved([True, False])).ravel().tolist() == [1, 0]
    assert load(tmp_path, saved(np.int8([-128, 64]))).ravel().tolist() == [-1, 0.5]


def test_a_huge_input_is_thinned(tmp_path, monkeypatch):
    monkeypatch.setattr(_input_file, "MAX_ELEMENTS", 200)
    np.testing.assert_allclose(load(tmp_path, saved(PIXELS)), PLANES[..., ::2, ::2] / 255, 1e-6)


@pytest.mark.parametrize(
    ("mode", "form", "plain"),
    [
        ("RGB", "BMP", "RGB"),
        ("RGBA", "PNG", "RGB"),
        ("P", "GIF", "RGB"),
        ("CMYK", "TIFF", "RGB"),
        ("L", "PNG", "L"),
        ("LA", "PNG", "L"),
        ("1", "PNG", "L"),
    ],
)
def test_images_read_as_their_colours_or_their_grey(pillow, mode, form, plain, tmp_path):
    image = pillow.fromarray(PIXELS).convert(mode)
    expected = np.atleast_3d(np.asarray(image.convert(plain))).transpose(2, 0, 1)
    actual = load(tmp_path, saved(image, lambda file, image: image.save(file, form)))
    np.testing.assert_allclose(actual[0], expected / expected.max(), rtol=1e-6)


UPRIGHT = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS, -1),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS),
}


@pytest.mark.parametrize("form", ["PNG", "TIFF", "JPEG"])
def test_a_photograph_is_turned_as_its_exif_says(pillow, form, tmp_path):
    for orientation, upright in UPRIGHT.items():
        exif, file = pillow.Exif(), io.BytesIO()
        exif[0x0112] = orientation
        pillow.fromarray(PIXELS).save(file, form, exif=exif, quality=100, subsampling=0)
        actual = load(tmp_path, file.getvalue())[0].transpose(1, 2, 0)
        np.testing.assert_allclose(actual, upright / 255, atol=0.03 if form == "JPEG" else 1e-6)


def test_sixteen_bits_are_kept(pillow, tmp_path):
    image = pillow.fromarray(np.uint16([[300, 60000]]))
    actual = load(tmp_path, saved(image, lambda file, image: image.save(file, "PNG")))
    np.testing.assert_allclose(actual.ravel(), [0.005, 1], rtol=1e-6)


BAD_FILES = {
    "EOF": b"",
    "a .npy file of numbers": pickle.dumps(PIXELS),
    "Python objects": saved(np.array([{}, None])),
    "magic string": saved(PIXELS, np.savez),
    "greater than file size": saved(PIXELS)[:-5],
    ".npy file": saved(PIXELS).replace(b"shape", b"(hape"),
    "complex128": saved([1j]),
    "real numbers": saved(["text"]),
    "no values": saved(np.zeros((0, 3))),
    "6 axes; the limit is 5": saved(np.zeros((1,) * 6)),
    "2 NaN or infinite": saved([1, np.nan, -np.inf]),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause(message, tmp_path, capsys):
    assert message in refusal(tmp_path, BAD_FILES[message], capsys)


def test_a_bad_image_is_refused_with_the_cause(pillow, tmp_path, monkeypatch, capsys):
    png = saved(pillow.fromarray(PIXELS), lambda file, image: image.save(file, "PNG"))
    assert "cut-off image" in refusal(tmp_path, png[:200], capsys)
    assert "neither an image" in refusal(tmp_path, b"words", capsys)
    monkeypatch.setattr(pillow, "MAX_IMAGE_PIXELS", 10)
    assert "too large" in refusal(tmp_path, png, capsys)


def test_only_images_need_pillow(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert load(tmp_path, saved(PIXELS)).shape == PLANES.shape
    assert "pip install pillow" in refusal(tmp_path, b"\x89PNG", capsys)


@pytest.mark.parametrize(("name", "message"), [("absent", "not exist"), (".", "not a regular")])
def test_a_path_that_is_no_file(name, message, tmp_path, capsys):
    assert main(["demo", str(tmp_path / name)]) == 2
    assert message in capsys.readouterr().err
