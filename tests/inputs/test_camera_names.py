import base64
import json
import random
import re
import string
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from prometheus_client import generate_latest
from videos import until

import crowdzoo
from crowdzoo import Camera, CrowdzooError, Zone
from crowdzoo.inputs.logins import split_login
from crowdzoo.inputs.names import redacted
from crowdzoo.sinks import CsvSink
from crowdzoo.sinks.webhook import Webhook

PLACES = (
    "admin:{pw}@{host}/live",
    "john:2024/{pw}@{host}/live",
    "john.doe:80/{pw}@{host}/live",
    "me@example.org:{pw}@{host}/live",
    "{host}/live?u=a&p={pw}",
    "{host}/live?channel=1&x={pw}&subtype=0",
    "{host}/live?{pw}",
    "{host}/live#{pw}",
    "{host}/live;p={pw}",
    "{host}/live/user=a_password={pw}_channel=1_stream=0.sdp",
    "{host}/live/user=a&password={pw}.jpg",
    "{host}/live/admin/{pw}/1",
    "{host}/live/admin:{pw}/1",
    "{host}/live?src=rtsp://admin:{pw}@camera/1",
    "{host}/live?src=rtsp%3A%2F%2Fadmin%3A{pw}%40camera",
)
ENCODINGS = (
    str,
    lambda text: quote(text, safe=""),
    lambda text: quote_plus(quote_plus(text)),
    lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    lambda text: base64.b64encode(text.encode()).decode(),
)


def secret(rng, marks=string.punctuation + " é"):
    """A password as typed, and its pieces that no output may hold."""
    words = ["".join(rng.choices(string.ascii_letters + string.digits, k=8)) for _ in range(3)]
    password = "".join(word + "".join(rng.choices(marks, k=rng.randint(0, 2))) for word in words)
    typed = rng.choice(ENCODINGS)(password)
    pieces = [*words, *re.findall(r"[A-Za-z0-9]{6}|(?:%\w\w){4}", typed)]
    return typed, [piece.lower() for piece in pieces]


def test_no_name_holds_a_piece_of_a_password():
    rng = random.Random(0)
    for _ in range(5000):
        password, pieces = secret(rng, rng.choice([string.punctuation + " é", "@/:.?#=&"]))
        host = rng.choice(["10.0.0.5", "10.0.0.5:554", "nvr", "nvr:81", "cam.example.org:8080", "[::1]:554"])
        scheme = rng.choice(["rtsp://", "HTTPS://", " http://", "rstp://", "rtsp:/", "http//", "a=rtsp://"])
        address = scheme + rng.choice(PLACES).format(pw=password, host=host)
        name = redacted(address)
        assert not any(piece in name.lower() for piece in pieces), (address, name)


def test_no_output_holds_a_piece_of_a_password(cli, camera, caplog):
    from crowdzoo.serve.web.metrics import Metrics
    from crowdzoo.serve.web.service import Service
    from crowdzoo.sinks import PictureSink

    rng, host, pieces, addresses = random.Random(1), camera.url.removeprefix("http://"), [], []
    for number, place in enumerate(PLACES):
        password, own = secret(rng)
        addresses.append("http://" + place.replace("/live", f"/live{number}").format(pw=password, host=host))
        pieces += own
        assert split_login(addresses[-1])[2].startswith(host)
    cameras, said, camera.pause = list(map(Camera, addresses)), [], 0.25
    zones = [Zone("all", source=address, limit=1) for address in addresses]
    model = crowdzoo.load("consistent-point-nano")
    table = CsvSink(Path("log.csv"), video=True, live=True, zones=zones)
    with (
        closing(Webhook(addresses[0])) as webhook,
        closing(PictureSink(Path("out"))) as pictures,
        closing(model.stream(cameras, zones=zones)) as items,
    ):
        waiting = {one.name for one in cameras}

        def write(item):
            said.append(repr(item) + json.dumps(row := item.to_dict()))
            table.write(row)
            webhook.write(row)
            if item.source in (cameras[4].name, cameras[9].name):
                pictures.write(item)
            if row["alerts"] or (item.count is None and item.time > 2):
                waiting.discard(item.source)
            return not waiting

        until(items, write)
    assert len(camera.posts) >= len(PLACES) - 3  # a space in the path is no valid request
    said.append(generate_latest(Metrics(Service([model], cameras, zones)).registry).decode())
    camera.picture, nano = lambda: None, ["--model", "consistent-point-nano"]
    runs = [
        ["predict", *addresses, *nano],
        ["predict", *(a.replace("http", "htp", 1) for a in addresses), *nano],
    ]
    for number, address in enumerate(addresses[::3]):
        Path(f"z{number}.json").write_text(json.dumps({"zones": [{"name": "a", "source": address}]}))
        runs += [[address], ["serve", address], ["predict", "a.jpg", f"--every={address}"]]
        runs += [["predict", "a.jpg", "--zones", f"z{number}.json"]]
    for run in runs:
        done = cli(*run)
        assert done.status in (1, 2)
        said.append(done.out + re.sub(r"[\s│]", "", done.err))
    written = [
        bytes(file) + file.read_bytes() for file in Path().rglob("*") if file.suffix not in ("", ".json")
    ]
    everything = b"".join(written + camera.posts).decode("latin-1") + "".join(said) + caplog.text
    everything += repr(cameras) + repr(zones)
    assert [piece for piece in pieces if piece in everything.lower()] == []


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:p@ss/w?rd@10.0.0.2:554/s1", "rtsp://10.0.0.2:554/s1"),
        ("rtsp://admin:12345@cam/s1", "rtsp://cam/s1"),
        ("rtsp://john:2024/abc@cam/s1", "rtsp://(hidden)"),
        ("rtsp://admin:secret", "rtsp://(hidden)"),
        ("rtsp://cam:554/user=admin_password=abc_channel=1.sdp", "rtsp://cam:554?channel=1"),
        ("http://cam/video.cgi?user=a&pwd=abc&size=2", "http://cam/video.cgi?size=2"),
        ("rtsp://u:p@nvr/Streaming/Channels/101", "rtsp://nvr/Streaming/Channels/101"),
        ("rtsp://nvr/cam/realmonitor?channel=1&subtype=0", "rtsp://nvr/cam/realmonitor?channel=1&subtype=0"),
        ("rtsp://nvr/h264Preview_01_main", "rtsp://nvr/h264Preview_01_main"),
        ("http://nvr/axis-cgi/mjpg/video.cgi", "http://nvr/axis-cgi/mjpg/video.cgi"),
        ("https://site.org:8080/photos/a@2x.jpg", "https://site.org:8080/photos/a@2x.jpg"),
        ("rstp://admin:abc@cam/s1", "rstp://cam/s1"),
        ("rtsp:/admin:abc@cam/s1", "rtsp:/cam/s1"),
        ("admin:abc@10.0.0.2:554/s1", "10.0.0.2:554/s1"),
        ("gate=rtsp://admin:abc@cam/s1", "gate=rtsp://cam/s1"),
        ("'rtsp://admin:123/abc@10.0.0.2/s'", "'rtsp://10.0.0.2"),
        ("admin:abc@10.0.0.2", "10.0.0.2"),
        ("u:abc@cam/s1", "cam/s1"),
        ("rtsp:\\\\admin:abc@cam/s1", "rtsp:\\\\cam/s1"),
        ("rtsp:\\\\admin:abc@cam\\s1", "rtsp:\\\\(hidden)"),
        ("rtsp://nvr/Kx81bQ.mp4", "rtsp://nvr/~c217.mp4"),
        ("10.0.0.2/v.cgi?pw=abc", "10.0.0.2/v.cgi"),
        ("rtsp://u:abc@10.0.0.2/s?user=me@example.org", "rtsp://10.0.0.2/s"),
        ("C:\\photos\\a@2x.jpg", "C:\\photos\\a@2x.jpg"),
        ("photos/a@2x.jpg", "photos/a@2x.jpg"),
        ("/data/day=1/img?.jpg", "/data/day=1/img?.jpg"),
    ],
)
def test_names_keep_what_is_known_to_be_safe(address, shown):
    assert redacted(address) == shown


def test_a_zone_finds_its_own_camera_by_address_name_or_pattern():
    bay, yard = (Camera(f"rtsp://u:pw@nvr/{place}?key=1") for place in ("loadingbay", "yard"))
    for source in (bay.address, bay.name, "rtsp://nvr/loadingbay?key=***"):
        assert [Zone("a", source=source).applies_to(one.name) for one in (bay, yard)] == [True, False]
    assert Zone("a", source="rtsp://u:pw@nvr/*").applies_to(yard.name)


@pytest.mark.parametrize("forms", [("gate={}/live1", "gate={}/live2"), ("{}/live?key=1", "{}/live?key=2")])
def test_two_cameras_of_one_name_are_refused(cli, camera, forms):
    done = cli("predict", *(form.format(camera.url) for form in forms), "--model", "consistent-point-nano")
    assert (done.status, done.out) == (1, "") and "NAME=ADDRESS" in done.err


def test_a_zone_for_no_camera_is_refused_in_python_too(model, camera):
    zones = [Zone("a", source="gate"), Zone("b", source="gaet", limit=3)]
    with pytest.raises(CrowdzooError, match="'b' is for gaet"):
        next(model.stream(Camera(camera.url + "/live", "gate"), zones=zones))
