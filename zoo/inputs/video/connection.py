"""Connect to a camera, and remember what it took."""

from contextlib import suppress
from typing import Any

from crowdzoo.errors import ImageError
from crowdzoo.inputs.addresses import Camera, is_web_address
from crowdzoo.inputs.logins import escaped_readings
from crowdzoo.inputs.video.frames import LOGIN_REFUSED, UNKNOWN_FORMAT, open_video


class Connector:
    def __init__(self, camera: Camera) -> None:
        self._name, self._addresses = camera.name, escaped_readings(camera.address)

    def open(self, read_seconds: float) -> Any:
        """The reading of the password that is taken is kept: cameras lock after a few wrong ones."""
        for address in self._addresses:
            try:
                container = self._open(address, read_seconds)
            except ImageError as error:
                if error.reason != LOGIN_REFUSED:
                    raise
            else:
                self._addresses = [address]
                return container
        raise ImageError(self._name, LOGIN_REFUSED)

    def _open(self, address: str, read_seconds: float) -> Any:
        try:
            return open_video(address, self._name, read_seconds=read_seconds)
        except ImageError as error:
            if error.reason != UNKNOWN_FORMAT or not is_web_address(address):
                raise
        # MJPEG that does not begin with its boundary. FFmpeg can still pick out the JPEGs.
        with suppress(ImageError):
            container = open_video(address, self._name, read_seconds=read_seconds, as_jpegs=True)
            if (container.size or 0) not in range(1, 2**31 - 1):  # a file or a page states its length
                return container
            container.close()
        raise ImageError(self._name, UNKNOWN_FORMAT)
