"""Predictions as Label Studio tasks."""

import base64
import json
from pathlib import Path
from typing import Any

from crowdzoo.inputs.picture import Picture
from crowdzoo.sinks.prelabels import (
    FINGERPRINT,
    FRAMES,
    HEAD,
    MODEL_LABELLED,
    Prelabel,
    PrelabelSink,
    as_jpeg,
    fingerprint,
)

FILE_FIELD = "file"
"""Names a task's picture, since the task holds the picture itself in place of an address."""

_FILE_BYTES = 50_000_000  # Label Studio takes 250 MB at a time
_INTERFACE = f"""\
<View>
  <KeyPointLabels name="heads" toName="image">
    <Label value="{HEAD}" background="#ff2d55"/>
  </KeyPointLabels>
  <Choices name="review" toName="image" choice="multiple" showInline="true">
    <Choice value="{MODEL_LABELLED}" hint="Untick this if every point is right as it is"/>
  </Choices>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
</View>
"""


class LabelStudioSink(PrelabelSink):
    """Tasks that hold their pictures, so that no storage need be set up, and the interface that they fit."""

    def __init__(self, folder: str | Path, frames: int = FRAMES) -> None:
        super().__init__(folder, frames)
        self._tasks: list[str] = []

    def _label(self, image: Path, labels: Prelabel) -> None:
        data = {
            "image": f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(Picture(image))).decode()}",
            FILE_FIELD: image.relative_to(self._folder).as_posix(),
            FINGERPRINT: fingerprint(labels.points),
        }
        mark = _result("review", "choices", {"choices": [MODEL_LABELLED]})
        heads = [_head(number, x, y, labels) for number, (x, y) in enumerate(labels.points)]
        prediction = {"model_version": labels.model, "result": [*heads, mark]}
        self._tasks.append(json.dumps({"data": data, "predictions": [prediction]}))
        if sum(map(len, self._tasks)) > _FILE_BYTES:
            self._flush()

    def _flush(self) -> None:
        tasks, self._tasks = self._tasks, []
        if tasks:
            self.files = self.files or [
                self._write_once("label-studio-interface", ".xml", _INTERFACE.encode())
            ]
            self.files.append(
                self._write_once("label-studio-tasks", ".json", f"[{','.join(tasks)}]".encode())
            )


def _head(number: int, x: float, y: float, labels: Prelabel) -> dict[str, Any]:
    value = {
        "x": 100 * x / labels.width,
        "y": 100 * y / labels.height,
        "width": 0.3,
        "keypointlabels": [HEAD],
    }
    size = {"original_width": labels.width, "original_height": labels.height, "image_rotation": 0}
    return {"id": f"head{number}"} | size | _result("heads", "keypointlabels", value)


def _result(control: str, kind: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"from_name": control, "to_name": "image", "type": kind, "value": value}
