"""How FFmpeg opens addresses, and whom it trusts."""

import io
import os
import ssl
import warnings
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import av
import certifi

UNVERIFIED_HOSTS = "CROWDZOO_UNVERIFIED_HOSTS"
OPEN_SECONDS = 8.0
FOLLOW_PIDS = {"merge_pmt_versions": "1"}  # when the video of a TS moves to another

_OPTIONS = {
    "protocol_whitelist": "http,https,rtsp,rtsps,rtmp,rtmps,rtp,srtp,tcp,tls,udp,crypto,httpproxy",
    "rtsp_transport": "tcp",  # UDP drops packets, which smears the picture
    "live_start_index": "-1",  # HLS: the newest segment
    "analyzeduration": "500000",
    **FOLLOW_PIDS,
}
# Each kind of address reads only some of those.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=__name__)
_ALL_BUT_HLS = ",".join(av.formats_available - {"hls"})
_DEBIANS_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
_MOST_SEGMENT_BYTES = 2**28


def open_address(address: str, read_seconds: float, *, as_jpegs: bool) -> Any:
    options, seconds = _options(address), (OPEN_SECONDS, read_seconds)
    if as_jpegs:
        options["probesize"] = "32"
        return av.open(address, format="mjpeg", container_options=options, timeout=seconds)
    if not address.startswith("https:"):
        return av.open(address, container_options=options, timeout=seconds)
    try:
        return av.open(
            address, container_options=options | {"format_whitelist": _ALL_BUT_HLS}, timeout=seconds
        )
    except av.ArgumentError:
        # FFmpeg's HLS reader does not pass on whom to trust, so it is handed each playlist and segment.
        options |= {"http_persistent": "0", "http_multiple": "0"}
        playlist = _after_redirects(address)
        return av.open(playlist, format="hls", container_options=options, timeout=seconds, io_open=_segment)


def download(address: str, options: Mapping[str, str] | None = None) -> Generator[bytes]:
    """An address's bytes, with the same logins, proxy and trust as its video would have."""
    options = {**(options or {}), **_options(address), "raw_packet_size": "16384"}
    with av.open(address, format="data", container_options=options, timeout=OPEN_SECONDS) as container:
        yield from map(bytes, packets_of(container))


def packets_of(container: Any) -> Generator[Any]:
    """FFmpeg takes the end of a body of no stated length for a failure."""
    try:
        yield from container.demux()
    except av.error.OSError as error:
        if container.size or type(error) is not av.error.OSError:
            raise


def is_secure(address: str) -> bool:
    return address.startswith(("https:", "rtsps:", "rtmps:"))


def _segment(address: str, flags: int, options: dict[str, str]) -> io.BytesIO:
    content = io.BytesIO()
    with closing(download(address, options)) as parts:
        for part in parts:
            content.write(part)
            if content.tell() > _MOST_SEGMENT_BYTES:
                raise ValueError("too large for a segment")
    content.seek(0)
    return content


def _after_redirects(address: str) -> str:
    """A playlist names its segments from where it ended up, which FFmpeg does not tell."""
    import httpx2

    verify = _is_verified(address) and ssl.create_default_context(cafile=_authorities())
    try:
        with httpx2.stream(
            "GET", address, follow_redirects=True, verify=verify, timeout=OPEN_SECONDS
        ) as answer:
            return str(answer.url) if answer.history else address
    except httpx2.HTTPError:  # opening it will say why
        return address


def _options(address: str) -> dict[str, str]:
    return _OPTIONS | {"tls_verify": str(int(_is_verified(address))), "ca_file": _authorities()}


def _is_verified(address: str) -> bool:
    hosts = os.environ.get(UNVERIFIED_HOSTS, "").lower().replace(",", " ").split()
    return urlsplit(address).hostname not in [host.strip("[]") for host in hosts]


def _authorities() -> str:
    """PyAV's FFmpeg looks only where Red Hat keeps them. Python's own choice heeds SSL_CERT_FILE."""
    files = (ssl.get_default_verify_paths().cafile, _DEBIANS_AUTHORITIES, certifi.where())
    return next(file for file in files if file and Path(file).is_file())
