import io
import shutil
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import pillow_heif
import pytest
from clips import clip, difference, read
from PIL import Image
from videos import crowd

from crowdzoo import Camera, ImageError
from crowdzoo.inputs.video.live import watch

SCENE = Image.fromarray(crowd(12))


class Handler(BaseHTTPRequestHandler):
    """Serves `files` without ranges. A text is a redirect, and a list is sent part by part as it plays."""

    def do_GET(self):
        content = self.server.files.get(self.path.removeprefix("/unsized"))
        self.send_response(404 if content is None else 302 if isinstance(content, str) else 200)
        if isinstance(content, str):
            self.send_header("Location", content)
        elif isinstance(content, bytes) and not self.path.startswith("/unsized"):
            self.send_header("Content-Length", len(content))
        self.end_headers()
        if isinstance(content, bytes):
            self.wfile.write(content)
        for part in content if isinstance(content, list) else []:
            self.wfile.write(part)
            time.sleep(0.1)

    def log_message(self, *arguments):
        pass


class RtspHandler(socketserver.StreamRequestHandler):
    """Refuses the first request, which shows that the secure connection was made."""

    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"RTSP/1.0 404 Not Found\r\nCSeq: 1\r\n\r\n")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Self-signed, for 127.0.0.1, with its key."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    file = tmp_path_factory.mktemp("tls") / "camera.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=camera"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout - -out -"
    file.write_bytes(subprocess.run(f"{request} {names}".split(), capture_output=True, check=True).stdout)
    return file


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    servers = []

    def start(files, certificate=None, handler=Handler):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), handler))
        server.files, server.handle_error = files, lambda *arguments: None
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(params=["SSL_CERT_FILE", "CROWDZOO_UNVERIFIED_HOSTS"])
def trusted(request, serve, certificate, monkeypatch):
    monkeypatch.setenv(request.param, str(certificate) if "SSL" in request.param else "gate.local, 127.0.0.1")
    return certificate


def saved(format, **options):
    SCENE.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def playlist(*segments, end="#EXT-X-ENDLIST\n"):
    lines = "".join(f"#EXTINF:1,\n{name}\n" for name in segments)
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{lines}{end}".encode()


@pytest.mark.parametrize("folder", ["", "/unsized"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000"])
def test_a_photo_is_read_as_its_file_would_be(serve, monkeypatch, format, folder):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 128)
    (picture,), errors, cameras = read(serve({"/a": saved(format)}) + folder + "/a")
    assert errors == cameras == [] and picture.feed is None and difference(picture.pixels(), SCENE) < 6


@pytest.mark.parametrize("folder", ["", "/unsized"])
@pytest.mark.parametrize(
    ("name", "kind"), [("a.ts", "mpegts"), ("a.mp4", "mp4"), ("a", "mp4"), ("a.mkv", "matroska")]
)
def test_a_recording_needs_no_length_and_no_ranges(serve, name, kind, folder):
    content = clip(kind, 30, picture=crowd(12, 480, 352))
    assert len(content) > 2**17  # more than FFmpeg keeps to go back in
    frames, errors, cameras = read(serve({f"/{name}": content}) + f"{folder}/{name}")
    assert (len(frames), errors, cameras) == (30, [], [])


def test_a_photo_may_be_larger_than_a_videos_frames(serve):
    Image.new("L", (8000, 6000)).save(file := io.BytesIO(), "JPEG")
    assert read(serve({"/a": file.getvalue()}) + "/a")[0][0].width == 8000


def test_a_download_past_the_limit_is_refused(serve, monkeypatch):
    monkeypatch.setattr("crowdzoo.inputs.video.web.MAX_FILE_BYTES", 1000)
    assert "over the limit" in read(serve({"/a.bmp": saved("BMP")}) + "/a.bmp")[1][0]


def test_a_stream_that_comes_as_it_plays_is_a_camera(serve):
    content = clip("mpegts", 60)
    starts = [packet.pos for packet in av.open(io.BytesIO(content)).demux() if packet.size][1:]
    parts = [content[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]
    frames, errors, cameras = read(serve({"/a.ts": parts}) + "/a.ts")
    assert (frames, errors, len(cameras)) == ([], [], 1)


def test_https_serves_photos_recordings_and_hls(serve, trusted):
    files = {"/a.jpg": saved("JPEG"), "/a.mp4": clip("mp4", 3), "/moved.m3u8": "/hls/all.m3u8"}
    files["/hls/all.m3u8"] = b"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\na.m3u8\n"
    files["/hls/a.m3u8"], files["/hls/holed.m3u8"] = (
        playlist("0.ts", "1.ts"),
        playlist("0.ts", "gone.ts", "2.ts"),
    )
    files |= {f"/hls/{number}.ts": clip("mpegts", 10, first=10 * number + 2) for number in range(3)}
    url = serve(files, trusted)
    for path, expected in {"/a.jpg": 1, "/a.mp4": 3, "/hls/a.m3u8": 20, "/moved.m3u8": 20}.items():
        pictures, errors, cameras = read(url + path)
        assert (len(pictures), errors, cameras) == (expected, [], []), path
    assert read(url + "/hls/holed.m3u8")[1]


def test_an_hls_recording_that_lacks_a_segment_is_an_error(serve):
    files = {f"/{number}.ts": clip("mpegts", 10, first=10 * number + 2) for number in (0, 2)}
    frames, errors, _ = read(serve(files | {"/a.m3u8": playlist("0.ts", "1.ts", "2.ts")}) + "/a.m3u8")
    assert len(frames) == 20 and "missing" in errors[0]


def first_news(address):
    with closing(watch([Camera(address)], every=1, frozen_after=0, wait_for_cameras=False)) as items:
        return next(items)


def test_live_hls_is_watched_over_https(serve, trusted):
    url = serve({"/a.m3u8": playlist("0.ts", end=""), "/0.ts": clip("mpegts", 20)}, trusted)
    assert first_news(url + "/a.m3u8").width == 160


def test_rtsps_is_trusted_likewise(serve, trusted):
    assert "404" in first_news(serve({}, trusted, RtspHandler).replace("https", "rtsps") + "/a").reason


def test_an_unknown_certificate_is_refused_with_the_way_in(serve, certificate, monkeypatch):
    monkeypatch.setenv("CROWDZOO_UNVERIFIED_HOSTS", "127.0.0.11")
    url = serve({"/a.jpg": saved("JPEG")}, certificate)
    assert "CROWDZOO_UNVERIFIED_HOSTS" in read(url + "/a.jpg")[1][0]
    error = first_news(serve({}, certificate, RtspHandler).replace("https", "rtsps") + "/a")
    assert isinstance(error, ImageError) and "CROWDZOO_UNVERIFIED_HOSTS" in error.reason
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert "secure" in read(url.replace("127.0.0.1", "localhost") + "/a.jpg")[1][0]
