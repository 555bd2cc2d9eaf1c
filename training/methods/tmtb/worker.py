"""One process's share of an inpainting round: python -m ...worker FOLDER PLACE."""

import io
import json
import os
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from crowdzoo._util.files import write_atomically
from crowdzoo.backends.torch import find_device
from crowdzoo.inputs.picture import Pixels
from crowdzoo.models.config import STRIDE
from crowdzoo.nets import build_network
from crowdzoo.nets.base import unpadded
from crowdzoo.nets.tmtb import TMTB
from crowdzoo.training.labels.sample import Sample
from crowdzoo.training.methods.tmtb.inpainters import (
    InpaintingSettings,
    diffusion_inpainter,
    mixing_inpainter,
)
from crowdzoo.training.methods.tmtb.rounds import JOB_FILE, STUDENT_FILE, picture_file
from crowdzoo.training.sampling.samplers import decode


def paint_share(folder: Path, place: int) -> None:
    job = json.loads((folder / JOB_FILE).read_bytes())
    settings, device, images = (
        InpaintingSettings(**job["settings"]),
        find_device(job["device"]),
        job["images"],
    )
    done = folder / f"round-{job['round']}"  # an empty file per finished image, so that a resume skips it
    done.mkdir(exist_ok=True)
    order = np.random.default_rng([job["seed"], job["round"]]).permutation(len(images)).tolist()
    waiting = [number for number in order[place :: settings.workers] if not (done / str(number)).exists()]
    if not waiting:
        return

    def picture(number: int) -> Pixels:
        file, apply_exif = images[number][2:]
        return decode(Sample(Path(file), None, apply_exif=apply_exif), job["resolution"])[0]

    student = build_network(job["network"])
    assert isinstance(student, TMTB)
    student.load_state_dict(load_file(folder / STUDENT_FILE))
    student.eval().to(device).channels_last()
    if settings.kind == "diffusion":
        paint = diffusion_inpainter(settings, device)
    else:
        paint = mixing_inpainter(
            lambda rng: picture((number + int(rng.integers(1, max(2, len(images))))) % len(images))
        )
    for number in waiting:
        pixels = picture(number)
        background = find_background(student, pixels)
        painted = paint(pixels, background, np.random.default_rng([job["seed"], job["round"], number]))
        content = io.BytesIO()
        np.save(content, np.where(background[..., None], painted, pixels))
        write_atomically(picture_file(folder, *images[number][:2]), content.getvalue())
        (done / str(number)).touch()


@torch.inference_mode()
def find_background(student: TMTB, pixels: Pixels) -> NDArray[np.bool_]:
    """The pixels of the cells that the classification head finds empty."""
    height, width = pixels.shape[:2]
    logits = student.estimate(torch.tensor(pixels[None], device=student.mean.device)).logits[0]
    cells = (unpadded(logits, height, width).max(0).indices == 0).cpu().numpy()
    return cells.repeat(STRIDE, 0).repeat(STRIDE, 1)[:height, :width]


def _end_with_the_trainer() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_trainer, daemon=True).start()
    try:
        paint_share(Path(sys.argv[1]), int(sys.argv[2]))
    except Exception as error:  # the trainer shows the log's last line
        traceback.print_exc()
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
