import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from crowdzoo import ImageError
from crowdzoo.inputs.picture import Picture
from crowdzoo.training.metrics import count_matches


def difference(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return np.abs(first - second).mean()


@pytest.mark.parametrize(
    ("name", "mode", "format"),
    [
        ("a.jpg", "CMYK", "JPEG"),
        ("a.png", "RGBA", "PNG"),
        ("a.png", "P", "PNG"),
        ("a.gif", "P", "GIF"),
        ("a.webp", "RGB", "WEBP"),
        ("a.tiff", "RGB", "TIFF"),
        ("a.tif", "CMYK", "TIFF"),
        ("a.heic", "RGB", "HEIF"),
        ("a.avif", "RGB", "AVIF"),
        ("a.bmp", "RGB", "BMP"),
        ("really a png.JPG", "RGB", "PNG"),
        ("人群 [1] 'x'", "RGB", "JPEG"),
    ],
)
def test_any_format_gives_the_clean_files_heads(model, scene, tmp_path, name, mode, format):
    image, heads = scene
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, format, quality=95)
    result = model.predict(tmp_path / name)
    assert abs(result.count - model.predict(image).count) <= 1
    assert count_matches(result.points, heads, 8) >= len(heads) - 2


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [("png", "u1", 255), ("png", "u2", 65535), ("tif", ">u2", 65535), ("png", "u2", 4095), ("tif", "f4", 1)],
)
def test_greyscale_of_any_depth_keeps_its_levels(scene, tmp_path, suffix, dtype, white):
    grey = scene[0].convert("L")
    Image.fromarray((np.asarray(grey) * (white / 255)).astype(dtype)).save(tmp_path / f"a.{suffix}")
    assert difference(Picture(tmp_path / f"a.{suffix}").pixels(), grey.convert("RGB")) < 0.5


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "heic", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(scene, tmp_path, suffix, orientation):
    stored = scene[0].resize((96, 64))
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    file = tmp_path / f"a.{suffix}"
    stored.save(file, exif=stored.getexif().tobytes() if suffix == "heic" else stored.getexif(), quality=95)
    for picture in (Picture(file), Picture(Image.open(file))):
        assert (picture.width, picture.height) == upright.size
        assert difference(picture.pixels(), upright) < 4
        assert difference(picture.pixels(0.5), upright.reduce(2)) < 6


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_damaged_exif_does_not_spoil_a_good_photo(scene, tmp_path, suffix):
    scene[0].save(tmp_path / f"a.{suffix}", exif=b"Exif\0\0garbagegarbage", dpi=(72, 72), quality=95)
    assert difference(Picture(tmp_path / f"a.{suffix}").pixels(), scene[0]) < 3


@pytest.mark.parametrize("scale", [1, 0.5, 0.25, 0.125])
@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("RGB", True), ("L", False)])
def test_a_jpeg_decoded_at_a_reduced_size_is_the_same_picture(scene, tmp_path, scale, mode, progressive):
    scene[0].crop((0, 0, 477, 345)).convert(mode).save(tmp_path / "a.jpg", progressive=progressive)
    picture, whole = Picture(tmp_path / "a.jpg"), Image.open(tmp_path / "a.jpg").convert("RGB")
    expected = whole.reduce(round(1 / scale)).crop((0, 0, *picture.size_at(scale)))
    assert difference(picture.pixels(scale), expected) <= (0 if scale == 1 else 3)


def test_what_is_transparent_is_not_counted(model, scene):
    hidden = scene[0].copy()
    hidden.putalpha(0)
    assert model.predict(hidden).count == 0


@given(st.integers(1, 70), st.integers(1, 70))
def test_any_small_size_works(model, width, height):
    result = model.predict(np.full((height, width, 3), 128, np.uint8))
    assert (result.width, result.height, result.count, result.points.shape) == (width, height, 0, (0, 2))
    assert result.draw().size == result.draw("heatmap").size == (width, height)


@pytest.mark.parametrize("scale", [0.2, 0.37, 0.5, 1, 1.1])
def test_a_large_image_resized_in_strips_has_no_seams(scene, scale):
    large = scene[0].resize((2611, 1907))
    picture = Picture(large)
    whole = large.resize(picture.size_at(scale), Image.Resampling.BICUBIC)
    assert np.abs(picture.pixels(scale).astype(int) - np.asarray(whole)).max() <= 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic", "bmp", "gif"])
def test_a_truncated_file_is_refused_by_name(model, scene, tmp_path, suffix):
    file = tmp_path / f"cut.{suffix}"
    scene[0].save(file)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(ImageError, match=f"cut.{suffix}: .*(truncated|damaged)"):
        model.predict(file)


def test_a_jpeg_whose_end_is_zeros_is_refused(model, photo):
    content = photo.read_bytes()
    photo.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(ImageError, match="truncated"):
        model.predict(photo)


@pytest.mark.parametrize("size", [(17_000, 17_000), (60_000, 60_000), (70_000, 10)])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_oversized_image_is_refused_from_its_header(model, tmp_path, size):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", *size, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(ImageError, match=r"huge.png: .*limit of 250 megapixels"):
        model.predict(tmp_path / "huge.png")


@pytest.mark.parametrize(
    "wrong", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), None, 7]
)
def test_what_is_not_an_image_is_refused(model, wrong):
    with pytest.raises(ImageError):
        model.predict(wrong)


def test_the_callers_image_is_left_as_it_was(model, photo):
    image = Image.open(photo)
    model.predict(image, scale=0.25).draw()
    assert difference(image, Image.open(photo)) == 0
