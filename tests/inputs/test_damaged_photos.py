import io
import random
import struct
import zlib
from functools import cache

import numpy as np
import pytest
from clips import difference
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin
from videos import crowd

from crowdzoo import ImageError
from crowdzoo.inputs.picture import Picture

SCENE = Image.fromarray(crowd(20, 320, 240))
JPEGS = {
    "plain": {},
    "optimised": {"optimize": True},
    "restarts": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "progressive restarts": {"progressive": True, "restart_marker_rows": 1},
    "cmyk": {"mode": "CMYK"},
}
FORMATS = {
    "png": ("PNG", {}),
    "webp": ("WEBP", {"quality": 95}),
    "lossless-webp": ("WEBP", {"lossless": True, "method": 0}),
    "avif": ("AVIF", {"quality": 95, "speed": 10}),
    "heic": ("HEIF", {"quality": 80, "enc_params": {"preset": "ultrafast"}}),
    "tiff": ("TIFF", {}),
    "lzw-tiff": ("TIFF", {"compression": "tiff_lzw"}),
    "deflate-tiff": ("TIFF", {"compression": "tiff_adobe_deflate"}),
    "bmp": ("BMP", {}),
    "ppm": ("PPM", {}),
    "gif": ("GIF", {}),
    "jp2": ("JPEG2000", {}),
}


def saved(image, format, mode=None, **options):
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@cache
def jpeg(kind):
    return saved(SCENE, "JPEG", quality=92, **JPEGS[kind])


def zeroed(content, start, end):
    start, end = int(start * len(content)), int(end * len(content))
    return content[:start] + bytes(end - start) + content[end:]


@pytest.fixture(params=["simplejpeg", "pillow"])
def either_decoder(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr("crowdzoo.inputs.jpeg.simplejpeg", None)


JPEG_DAMAGE = {
    "cut, with an end marker": lambda whole: whole[: len(whole) // 2] + b"\xff\xd9",
    "cut near its end": lambda whole: whole[:-300] + b"\xff\xd9",
    "a lost block": lambda whole: whole[: len(whole) // 5] + whole[len(whole) * 3 // 5 :],
    "a small lost block": lambda whole: whole[:-3000] + whole[-1500:],
    "a repeated block": lambda whole: whole[:-2000] + whole[-4000:],
    "a hole of zeros": lambda whole: zeroed(whole, 0.4, 0.6),
    "zeros up to the end marker": lambda whole: zeroed(whole, 0.5, 1)[:-2] + b"\xff\xd9",
    "a tail of zeros": lambda whole: zeroed(whole, 0.9, 1),
    "another file's block": lambda whole: whole[:-5000] + random.Random(0).randbytes(2000) + whole[-3000:],
}
JPEG_QUIRKS = {
    "none": lambda whole: whole,
    "no end marker": lambda whole: whole[:-2],
    "no end marker, and zeros": lambda whole: whole[:-2] + bytes(5000),
    "zeros before the end marker": lambda whole: whole[:-2] + bytes(5000) + whole[-2:],
    "fill before the end marker": lambda whole: whole[:-2] + b"\xff" * 5000 + whole[-2:],
    "stray bytes before the end marker": lambda whole: whole[:-2] + bytes(range(1, 20)) + whole[-2:],
    "stray bytes between tables": lambda whole: whole.replace(b"\xff\xdb", b"\1\2\3\xff\xdb", 1),
    "zeros after the end marker": lambda whole: whole + bytes(5000),
    "a second picture": lambda whole: whole + whole[:3000],
    "a trailer": lambda whole: whole[:-2] + b"\0\0\1\n\x0e\0\0\0" + random.Random(1).randbytes(30_000),
}


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("damage", JPEG_DAMAGE)
def test_a_jpeg_that_lacks_pixels_is_refused(either_decoder, kind, damage):
    for scale in (1, 0.5, 0.7):
        with pytest.raises(ImageError, match="damaged"):
            Picture(JPEG_DAMAGE[damage](jpeg(kind))).pixels(scale)


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("quirk", JPEG_QUIRKS)
def test_a_jpeg_with_every_pixel_is_read(either_decoder, kind, quirk):
    expected = Image.open(io.BytesIO(jpeg(kind))).convert("RGB")
    assert difference(Picture(JPEG_QUIRKS[quirk](jpeg(kind))).pixels(), expected) == 0


@pytest.mark.parametrize("kind", JPEGS)
def test_a_flat_jpeg_is_not_taken_for_padding(either_decoder, kind):
    for image in (ImageOps.pad(SCENE, (320, 1600), centering=(0, 0)), Image.new("RGB", (8, 8))):
        assert difference(Picture(saved(image, "JPEG", quality=95, **JPEGS[kind])).pixels(), image) < 2


def test_a_hole_between_two_restart_markers_is_refused_and_padding_there_is_not(either_decoder):
    whole = jpeg("restarts")
    at = whole.index(b"\xff\xd5")
    with pytest.raises(ImageError, match="damaged"):
        Picture(whole[: at - 1000] + bytes(900) + whole[at - 100 :]).pixels()
    assert difference(Picture(whole[:at] + bytes(900) + whole[at:]).pixels(), Picture(whole).pixels()) == 0


def test_no_whole_jpeg_is_refused_whatever_its_size_and_coding(either_decoder):
    rng = random.Random(0)
    for _ in range(200):
        image = SCENE.crop((0, 0, rng.randint(1, 320), rng.randint(1, 500)))
        options = {"quality": rng.randint(1, 95), "subsampling": rng.randrange(3)}
        options |= {"progressive": rng.random() < 0.7, "optimize": rng.random() < 0.5}
        options |= rng.choice([{}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 9}])
        content = saved(image, "JPEG", rng.choice(["RGB", "L"]), **options)
        assert difference(Picture(content).pixels(), Image.open(io.BytesIO(content)).convert("RGB")) < 1


@pytest.mark.parametrize("name", FORMATS)
def test_a_half_finished_copy_is_refused(name):
    format, options = FORMATS[name]
    whole = saved(SCENE, format, **options)
    assert difference(Picture(whole).pixels(), SCENE) < 6
    for start, end in ((0.5, 1), (2 / 3, 1), (0.91, 1), (0.33, 0.6)):
        with pytest.raises(ImageError, match="damaged"):
            Picture(zeroed(whole, start, end)).pixels()


@pytest.mark.parametrize("name", FORMATS)
def test_black_borders_and_padding_are_no_damage(name):
    format, options = FORMATS[name]
    ImageDraw.Draw(mask := Image.new("L", SCENE.size)).ellipse((60, 20, 260, 200), 255)
    fisheye = Image.composite(SCENE, Image.new("RGB", SCENE.size), mask)
    for image in (ImageOps.pad(SCENE, (320, 800)), fisheye, Image.new("RGB", SCENE.size)):
        (exif := Image.Exif())[0x927C] = bytes(8000)
        assert difference(Picture(saved(image, format, exif=exif.tobytes(), **options)).pixels(), image) < 6
    assert difference(Picture(saved(SCENE, format, **options) + bytes(4096)).pixels(), SCENE) < 6


def test_a_file_too_large_to_hold_is_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr("crowdzoo.inputs.picture._HELD_FILE_BYTES", 0)
    for format in ("JPEG", "PNG", "BMP"):
        (file := tmp_path / format).write_bytes(whole := saved(SCENE, format))
        assert difference(Picture(file).pixels(), SCENE) < 4
        file.write_bytes(zeroed(whole, 0.5, 1))
        with pytest.raises(ImageError, match="damaged"):
            Picture(file).pixels()


def test_a_png_may_hold_a_large_profile_and_history():
    (notes := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "a" * 1_500_000, zip=True)
    content = saved(SCENE, "PNG", icc_profile=bytes(1_400_000), pnginfo=notes)
    assert difference(Picture(content).pixels(), SCENE) == 0


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize("as_text", [False, True])
def test_a_pngs_orientation_may_follow_its_pixels(as_text):
    (exif := Image.Exif())[0x0112] = 6
    text = f"Raw profile type exif\0\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}".encode()
    late = chunk(b"tEXt", text) if as_text else chunk(b"eXIf", exif.tobytes()[6:])
    content = saved(SCENE.rotate(90, expand=True), "PNG")[:-12] + late + chunk(b"IEND")
    for image in (content, Image.open(io.BytesIO(content))):
        assert difference(Picture(image).pixels(), SCENE) == 0


FULL_RANGE = np.asarray(ImageOps.autocontrast(SCENE, cutoff=1), float) / 255


@pytest.mark.parametrize(
    ("format", "dtype", "black", "white"),
    [
        ("PNG", "u2", 30_000, 31_000),
        ("TIFF", "u2", 7_000, 7_300),
        ("TIFF", "u2", 0, 1_100),
        ("TIFF", "i4", -2_000, 2_000),
        ("TIFF", "f4", 20, 37),
    ],
)
def test_deep_greyscale_in_a_narrow_range_is_stretched(format, dtype, black, white):
    grey = FULL_RANGE[..., 1]
    content = saved(Image.fromarray((black + grey * (white - black)).astype(dtype)), format)
    assert difference(Picture(content).pixels()[..., 0], 255 * grey) < 1


@pytest.mark.parametrize(("black", "white"), [(0, 65_535), (0, 4_095), (30_000, 31_000)])
def test_deep_colour_keeps_its_levels(black, white):
    rows = (black + FULL_RANGE * (white - black)).astype(">u2")
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *SCENE.size, 16, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows), 1))
    content = b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND")
    assert difference(Picture(content).pixels(), 255 * FULL_RANGE) < 1


def test_a_blank_deep_picture_stays_blank():
    levels = np.random.default_rng(0).integers(30_000, 30_005, (64, 64)).astype("u2")
    assert np.ptp(Picture(Image.fromarray(levels)).pixels()) <= 4
