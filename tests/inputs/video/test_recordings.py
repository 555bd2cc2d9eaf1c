import io
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from clips import clip, difference, read
from PIL import Image
from videos import crowd, read_video

from crowdzoo.inputs.video.decoder import Decoder

PICTURE = crowd(12, 160, 128)
KINDS = {
    "h264.mp4": ("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    "h265.mov": ("mov", "libx265", {}),
    "h264.mkv": ("matroska", "libx264", {}),
    "vp9.webm": ("webm", "libvpx-vp9", {}),
    "mjpeg.avi": ("avi", "mjpeg", {}),
    "mpeg4.avi": ("avi", "mpeg4", {}),
    "h264.flv": ("flv", "libx264", {}),
    "h264.ts": ("mpegts", "libx264", {}),
    "h265.ts": ("mpegts", "libx265", {}),
    "mpeg2.mpg": ("mpeg", "mpeg2video", {}),
    "live.mkv": ("matroska", "libx264", {"live": "1"}),
    "raw.mjpeg": ("mjpeg", "mjpeg", {}),
}


@cache
def whole(name):
    kind, codec, muxer = KINDS[name]
    return clip(kind, 40, codec, **muxer)


@pytest.fixture
def read_bytes(tmp_path):
    def run(name, content):
        (tmp_path / name).write_bytes(content)
        return read(tmp_path / name)[:2]

    return run


@pytest.fixture(params=[1, 6])
def any_processor(request, monkeypatch):
    """Threads report a failure late."""
    prepare = Decoder._prepare

    def with_threads(decoder, stream):
        stream.codec_context.thread_count = request.param
        prepare(decoder, stream)

    monkeypatch.setattr(Decoder, "_prepare", with_threads)


pytestmark = pytest.mark.usefixtures("any_processor")


def worst(frames):
    """The largest error in any band of any frame. Noise and compression stay below 8."""
    errors = np.abs(np.array([frame.pixels() for frame in frames], float) - PICTURE)
    return errors.reshape(len(frames), 8, -1).mean(axis=2).max()


@pytest.mark.parametrize("name", KINDS)
def test_a_whole_recording_gives_every_frame(read_bytes, name):
    frames, errors = read_bytes(name, whole(name))
    assert (len(frames), errors) == (40, []) and worst(frames) < 8


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("start", "end"), [(0.31, 0.4), (0.45, 0.72), (0.63, 1)])
def test_a_recording_with_a_hole_gives_its_good_frames_and_an_error(read_bytes, name, start, end):
    content = whole(name)
    start, end = int(start * len(content)), int(end * len(content))
    frames, errors = read_bytes(name, content[:start] + bytes(end - start) + content[end:])
    assert len(errors) == 1
    if (name, end) != ("h265.mov", len(content)):  # its index is gone
        assert 5 < len(frames) < 40 and worst(frames) < 8


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("share", [0.62, 0.93])
def test_a_cut_recording_is_an_error(read_bytes, name, share):
    frames, errors = read_bytes(name, whole(name)[: int(share * len(whole(name)))])
    assert len(errors) == 1
    assert name == "h265.mov" or (15 < len(frames) < 40 and worst(frames) < 8)


@pytest.mark.parametrize("name", ["h264.ts", "h265.ts"])
def test_frames_after_lost_packets_are_left_out_until_the_next_key_frame(read_bytes, tmp_path, name):
    (tmp_path / name).write_bytes(content := whole(name))
    with av.open(tmp_path / name) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
    at = key.pos + (key.size // 188 - 4) * 188
    frames, errors = read_bytes(name, content[:at] + content[at + 2 * 188 :])
    assert {round(10 * frame.time) for frame in frames} >= {*range(6), *range(20, 40)}
    assert not any(0.95 < frame.time < 1.95 for frame in frames) and "left out" in errors[0]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize(
    "second", [{}, {"mpegts_start_pid": "512"}, {"mpegts_service_id": "2", "mpegts_start_pid": "512"}]
)
def test_joined_transport_streams_give_every_frame(read_bytes, codec, second):
    frames, errors = read_bytes(
        "a.ts", clip("mpegts", 13, codec) + clip("mpegts", 7, codec, first=13, **second)
    )
    assert (len(frames), errors) == (20, [])


def test_a_transport_stream_may_change_its_codec_and_change_back(read_bytes):
    middle = clip("mpegts", 8, "libx265", first=8, mpegts_start_pid="512")
    frames, errors = read_bytes("a.ts", clip("mpegts", 8) + middle + clip("mpegts", 8, first=16))
    assert ([frame.frame for frame in frames], errors) == (list(range(24)), []) and worst(frames) < 8


@pytest.mark.parametrize("name", ["h264.ts", "h265.ts"])
def test_a_recording_may_begin_between_key_frames(read_bytes, name):
    frames, errors = read_bytes(name, whole(name)[len(whole(name)) // 188 // 3 * 188 :])
    assert (len(frames), errors) == (20, [])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.ts", "a.avi"])
def test_sound_and_an_uneven_pace_are_no_damage(tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        video, sound = container.add_stream("libx264", 10), container.add_stream("aac", 8000, layout="mono")
        video.codec_context.width, video.codec_context.height = 160, 128
        noise = np.random.default_rng(0).normal(0, 0.1, (1, 64_000)).astype(np.float32)
        samples = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        container.mux(sound.encode(samples) + sound.encode())
        for tenth in (*range(12), 20, 45, *range(70, 80)):
            frame = av.VideoFrame.from_ndarray(PICTURE, "rgb24")
            frame.pts, frame.time_base = tenth, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    frames, errors, _ = read(tmp_path / name)
    assert (len(frames), errors) == (24, [])


def test_a_camcorders_transport_stream_is_whole(read_bytes):
    frames, errors = read_bytes("a.mts", clip("mpegts", 8, mpegts_m2ts_mode="1"))
    assert (len(frames), errors) == (8, [])


def shaped(shape):
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", shape)


def test_the_containers_shape_of_a_pixel_overrules_the_codecs(read_bytes):
    content = clip("mp4", 1, prepare=shaped(Fraction(2))).replace(b"pasp\0\0\0\2", b"pasp\0\0\0\3")
    assert read_bytes("a.mp4", content)[0][0].width == 480


@pytest.mark.parametrize(
    ("name", "kind", "stored", "prepare"),
    [
        ("a.mp4", "mp4", (80, 128), shaped(Fraction(2))),
        ("a.ts", "mpegts", (160, 64), shaped(Fraction(1, 2))),
        ("a.mkv", "matroska", (120, 128), shaped(Fraction(4, 3))),
    ],
)
def test_pixels_that_are_not_square_are_stretched(read_bytes, name, kind, stored, prepare):
    squeezed = np.asarray(Image.fromarray(PICTURE).resize(stored))
    frames, _ = read_bytes(name, clip(kind, 2, picture=squeezed, prepare=prepare))
    assert (frames[1].width, frames[1].height) == (160, 128) and worst(frames) < 8


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_every_display_matrix_is_applied(read_bytes, turns, mirrored):
    stored = np.rot90(PICTURE[:, ::-1] if mirrored else PICTURE, -turns)
    content = clip(
        "mp4",
        1,
        picture=stored,
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    assert difference(read_bytes("a.mp4", content)[0][0].pixels(), PICTURE) < 6


def test_a_saved_video_has_the_shown_shape(cli, tmp_path):
    (tmp_path / "a.mp4").write_bytes(clip("mp4", 1, prepare=shaped(Fraction(2))))
    assert cli("predict", "a.mp4", "--save", "out", "--model", "consistent-point-nano").status == 0
    (frame,) = read_video(tmp_path / "out/a-points.mp4")
    assert (frame.width, frame.height) == (320, 128)


@pytest.mark.parametrize(
    ("name", "kind", "codec", "fault"),
    [
        ("a.mpg", "vob", "libx264", "cut"),
        ("a.mpg", "vob", "libx264", "hole"),
        ("a.avi", "avi", "libx264", "lost block"),
        ("a.ogv", "ogg", "libvpx", "cut"),
    ],
)
def test_a_loss_that_only_the_container_shows_is_an_error(read_bytes, name, kind, codec, fault):
    content = clip(kind, 50, codec)
    assert read_bytes(name, content)[1] == []
    at, size = len(content) // 3, len(content) // 8
    rest = {"cut": b"", "hole": bytes(size) + content[at + size :], "lost block": content[at + size :]}
    frames, errors = read_bytes(name, content[:at] + rest[fault])
    assert frames and len(errors) == 1


def test_zeros_after_a_matroska_files_stated_end_are_no_damage(read_bytes):
    frames, errors = read_bytes("a.mkv", whole("h264.mkv") + bytes(4096))
    assert (len(frames), errors) == (40, [])


def test_black_bands_in_mjpeg_are_no_hole(read_bytes):
    picture = Image.fromarray(np.pad(PICTURE, ((1600, 1600), (0, 0), (0, 0))))
    picture.save(jpeg := io.BytesIO(), "JPEG", optimize=True)
    frames, errors = read_bytes("a.mjpeg", jpeg.getvalue() * 3)
    assert bytes(512) in jpeg.getvalue() and (len(frames), errors) == (3, [])


@pytest.mark.parametrize("name", ["a.h264", "a.h265", "a.mjpeg", "a.ts", "a.mp4"])
def test_an_empty_recording_is_an_error(read_bytes, name):
    assert read_bytes(name, b"") == ([], ["not a video: the file is empty"])


def test_a_recording_larger_than_8k_is_refused(read_bytes):
    Image.new("L", (8192, 4400)).save(jpeg := io.BytesIO(), "JPEG")
    frames, (error,) = read_bytes("a.mjpeg", jpeg.getvalue())
    assert not frames and "8K" in error
