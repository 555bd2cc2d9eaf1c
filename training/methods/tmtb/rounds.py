"""Rounds of inpainting in other processes. Training never waits: it takes each image's newest result.

Everything passes through one folder, which is also the cache that a resumed run starts from.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from crowdzoo._util.files import write_atomically
from crowdzoo.errors import CrowdzooError
from crowdzoo.nets import CountingNetwork
from crowdzoo.training.methods.base import Workplace
from crowdzoo.training.methods.tmtb.inpainters import InpaintingSettings

JOB_FILE, STUDENT_FILE = "job.json", "student.safetensors"


def picture_file(folder: Path, group: str, index: int) -> Path:
    return folder / f"{group}-{index}.npy"


class InpaintingRounds:
    def __init__(self, settings: InpaintingSettings, workplace: Workplace) -> None:
        self._settings, self._workplace = settings, workplace
        self._folder = workplace.folder / f"inpainted-{settings.kind}"
        # A run that never reached a checkpoint may be started over with other images.
        owner, images = (
            self._folder / "images.txt",
            f"{workplace.selection.fingerprint()} {workplace.recipe.resolution}",
        )
        if workplace.is_main:
            if owner.exists() and owner.read_text() != images:
                shutil.rmtree(self._folder)
            self._folder.mkdir(exist_ok=True)
            write_atomically(owner, images.encode())
        self._workers: list[subprocess.Popen[bytes]] = []
        self._started = -1

    def newest(self, group: str, index: int) -> Tensor | None:
        file = picture_file(self._folder, group, index)
        return torch.from_numpy(np.load(file, mmap_mode="c")) if file.exists() else None

    def attend(self, due: int, student: CountingNetwork) -> None:
        """Start round `due` if the workers are free. Raises if one has failed."""
        self._raise_failures()
        idle = all(worker.returncode is not None for worker in self._workers)
        if self._workplace.is_main and idle and due > self._started:
            self._start(due, student)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
            worker.communicate()

    def _start(self, number: int, student: CountingNetwork) -> None:
        self.close()
        workplace, weights = self._workplace, student.state_dict()
        write_atomically(
            self._folder / STUDENT_FILE, save({name: t.contiguous() for name, t in weights.items()})
        )
        job = {
            "round": number,
            "settings": asdict(self._settings),
            "device": self._settings.device or str(student.mean.device),
            "network": student.architecture(),
            "resolution": workplace.recipe.resolution,
            "seed": workplace.recipe.schedule.seed,
            "images": [
                (group, index, str(sample.image.absolute()), sample.apply_exif)
                for group in ("labelled", "unlabelled")
                for index, sample in enumerate(getattr(workplace.selection, group))
            ],
        }
        write_atomically(self._folder / JOB_FILE, json.dumps(job).encode())
        self._workers = [self._spawn(place) for place in range(self._settings.workers)]
        self._started = number

    def _spawn(self, place: int) -> subprocess.Popen[bytes]:
        # Not multiprocessing, which would run the user's script again. A worker ends when its input closes.
        with self._log(place).open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", self._folder, str(place)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
                start_new_session=True,
            )

    def _raise_failures(self) -> None:
        for place, worker in enumerate(self._workers):
            if worker.poll():
                lines = self._log(place).read_text(errors="replace").strip().splitlines()
                reason = lines[-1] if lines and worker.returncode > 0 else f"signal {-worker.returncode}"
                raise CrowdzooError(
                    f"The inpainter failed: {reason}\nIts log is {self._log(place)}. Go on with --resume, "
                    "and with --set method.inpainting.kind=mix if you have no diffusion model."
                )

    def _log(self, place: int) -> Path:
        return self._folder / f"worker-{place}.log"
