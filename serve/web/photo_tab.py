"""A photo is counted as soon as it, or any choice, changes. A download is made when it is asked for."""

import json
from contextlib import closing
from pathlib import Path
from typing import Literal

import numpy as np

from crowdzoo import Result, Zone
from crowdzoo.inputs.saved import MARK
from crowdzoo.results.result import DrawStyle
from crowdzoo.results.tracking import Tracker
from crowdzoo.scenes import draw_scene
from crowdzoo.serve.web import figures
from crowdzoo.serve.web.calls import Answer, ModelNames, Turns, offered
from crowdzoo.serve.web.corrections import Corrections, zip_labels
from crowdzoo.serve.web.kept import Kept
from crowdzoo.serve.web.service import Service, open_upload
from crowdzoo.serve.web.uploads import Files, Upload, file_name, link
from crowdzoo.serve.web.zone_files import Drawn
from crowdzoo.sinks import CsvSink


class PhotoTab:
    def __init__(self, service: Service, files: Files) -> None:
        self._service, self._files, self._turns = service, files, Turns(2)
        self._counted = Kept[Result](8, 300)  # so that moving a corner does not run the network again

    @offered
    def example(self) -> Answer:
        file = self._files.new_folder() / "drawn-crowd.jpg"
        draw_scene(160, 1024, 768, seed=4)[0].save(file, quality=92)
        return {"path": str(file)}

    @offered
    def open(self, upload: Upload) -> Answer:
        file = self._files.find(upload)
        with self._turns.take():
            return figures.shown(open_upload(file, file.name), figures.PHOTO_SIDE) | {"name": file.name}

    @offered
    def count(
        self,
        upload: Upload,
        models: ModelNames,
        style: DrawStyle,
        zones: Drawn,
        corrections: dict[str, Corrections],
    ) -> Answer:
        cards, views = [], []
        with self._turns.take():
            for model in models:
                found, result = self._results(upload, model, zones, corrections)
                own = figures.cards_of(result)
                if result is not found:
                    own[0]["notes"].append(f"the model alone counted {found.count:,}")
                cards += own
                views.append(figures.view_of(result, style, figures.PHOTO_SIDE))
        return {"cards": cards, "views": views}

    @offered
    def download(
        self,
        kind: Literal["picture", "csv", "json", "labels"],
        upload: Upload,
        model: str,
        style: DrawStyle,
        zones: Drawn,
        corrections: dict[str, Corrections],
    ) -> Answer:
        with self._turns.take():
            found, result = self._results(upload, model, zones, corrections)
            stem = Path(result.source).stem
            base = self._files.new_folder() / file_name(stem, result.model)
            if kind == "labels":
                archive = Path(f"{base}-labels")
                file = zip_labels(result, file_name(stem), archive, is_corrected=result is not found)
            elif kind == "picture":
                result.draw(style).save(file := Path(f"{base}-{style}.jpg"), quality=90, comment=MARK)
            elif kind == "csv":
                with closing(CsvSink(file := Path(f"{base}.csv"), zones=zones)) as table:
                    table.write(result.to_dict())
            else:
                (file := Path(f"{base}.json")).write_text(json.dumps(result.to_dict()) + "\n")
        return link(file)

    def _results(
        self, upload: Upload, model: str, zones: list[Zone], corrections: dict[str, Corrections]
    ) -> tuple[Result, Result]:
        """The model's own, and the corrected one, which is the same object if no point differs."""
        file = self._files.find(upload)
        counted = self._counted.get((file, model)) or self._counted.put(
            (file, model), self._service.model(model).predict(open_upload(file, file.name))
        )
        found, corrected = (
            Tracker(zones).track(one)
            for one in (counted, corrections.get(model, Corrections()).apply(counted))
        )
        return found, found if np.array_equal(found.points, corrected.points) else corrected
