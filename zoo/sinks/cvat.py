"""Predictions in the format "CVAT 1.1"."""

import json
from pathlib import Path
from xml.etree import ElementTree

from crowdzoo.sinks.prelabels import (
    FINGERPRINT,
    FRAMES,
    HEAD,
    MODEL_LABELLED,
    Prelabel,
    PrelabelSink,
    fingerprint,
)

_ATTRIBUTE = {"name": FINGERPRINT, "input_type": "text", "mutable": False, "values": [""]}
_LABELS = [
    {"name": HEAD, "type": "points", "color": "#ff2d55", "attributes": []},
    {"name": MODEL_LABELLED, "type": "tag", "color": "#0284c7", "attributes": [_ATTRIBUTE]},
]


class CvatSink(PrelabelSink):
    """One XML file for all pictures, and the labels that a task needs before it takes that file."""

    def __init__(self, folder: str | Path, frames: int = FRAMES) -> None:
        super().__init__(folder, frames)
        self._root = ElementTree.Element("annotations")
        ElementTree.SubElement(self._root, "version").text = "1.1"

    def _label(self, image: Path, labels: Prelabel) -> None:
        name = "".join(c if c.isprintable() else "_" for c in image.relative_to(self._folder).as_posix())
        size = {"width": str(labels.width), "height": str(labels.height)}
        entry = ElementTree.SubElement(
            self._root, "image", {"id": str(len(self.pictures)), "name": name} | size
        )
        for x, y in labels.points:
            ElementTree.SubElement(
                entry, "points", label=HEAD, source="auto", occluded="0", points=f"{x},{y}"
            )
        # A shape's own `source` does not last: importing sets it to "file".
        tag = ElementTree.SubElement(entry, "tag", label=MODEL_LABELLED, source="auto")
        ElementTree.SubElement(tag, "attribute", name=FINGERPRINT).text = fingerprint(labels.points)

    def _flush(self) -> None:
        if self.pictures:
            ElementTree.indent(self._root)
            content = ElementTree.tostring(self._root, "utf-8", xml_declaration=True)
            self.files = [
                self._write_once("cvat-labels", ".json", json.dumps(_LABELS, indent=1).encode()),
                self._write_once("cvat-predictions", ".xml", content),
            ]
