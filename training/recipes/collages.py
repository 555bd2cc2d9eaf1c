"""Make the collages that consistent-point-small and tmtb-nano train on.

    python training/recipes/collages.py unpacked/ no-people/ close-up/ collages/

`unpacked/` holds the Debian packages that docs/training.md names. Cut-out animals, food and things are laid
on empty photos singly, and in flocks and heaps, which a network most readily takes for a crowd. Some collages
get people too, cut from COCO by their outlines, so that neither a background nor a cut edge means "nobody".
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.labels.selection import select
from crowdzoo.training.recipe import load_recipe
from crowdzoo.training.sampling.crops import log_uniform

EMPTY, PEOPLED = 130, 70
SIZE = np.array([640, 480])
SUBJECTS = ("animals", "food", "hobbies", "household", "plants", "sports", "town", "vehicles")
WALLPAPERS = ("backgrounds/**/*.jpg", "wallpapers/*/contents/images/2560x1600.jpg")
WALLPAPER_WITH_A_PERSON = "Autumn"


class Person(NamedTuple):
    cut_out: Image.Image
    head: np.ndarray  # as a share of the cut-out's width and height


def backdrop(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    zoomed = ImageOps.cover(photo, (SIZE * rng.uniform(1, 1.8)).astype(int).tolist())
    corner = rng.integers(zoomed.size - SIZE + 1)
    return zoomed.crop((corner[0], corner[1], corner[0] + SIZE[0], corner[1] + SIZE[1]))


def add_things(picture: Image.Image, thing: Image.Image, rng: np.random.Generator) -> None:
    side, centre, spread = log_uniform((24, 420), rng), rng.uniform(0, SIZE), rng.uniform(40, 200)
    for _ in range(rng.integers(1, int(2 + (300 / side) ** 1.6))):
        copy = ImageOps.contain(thing, (round(side * rng.uniform(0.75, 1.25)),) * 2)
        copy = ImageOps.mirror(copy) if rng.random() < 0.5 else copy
        copy = copy.rotate(rng.normal(0, 12), Image.Resampling.BICUBIC, expand=True)
        picture.paste(copy, (rng.normal(centre, spread) - np.divide(copy.size, 2)).astype(int).tolist(), copy)


def add_people(picture: Image.Image, people: list[Person], rng: np.random.Generator) -> list[np.ndarray]:
    """Returns their heads. One who would cover another's head is left out."""
    heads: list[np.ndarray] = []
    side = log_uniform((64, 330), rng)
    for _ in range(rng.integers(2, min(11, int(3 + 700 / side)))):
        cut_out, head = people[rng.integers(len(people))]
        copy = ImageOps.contain(cut_out, (round(side * rng.uniform(0.7, 1.3)),) * 2)
        corner = rng.integers(SIZE - copy.size + 1)
        if not any(((corner <= other) & (other <= corner + copy.size)).all() for other in heads):
            picture.paste(copy, corner.tolist(), copy)
            heads.append(corner + head * copy.size)
    return heads


def cut_people(close_up: Path, photos: list[Path]) -> list[Person]:
    """Those who are large enough, show their face, and are more than a sliver behind someone else."""
    coco = json.loads((close_up / "person_keypoints_train2017.json").read_bytes())
    names = {image["id"]: image["file_name"] for image in coco["images"]}
    files = {file.name: file for file in photos}
    people = []
    for label in coco["annotations"]:
        face = np.reshape(label["keypoints"], (-1, 3))[:5]
        file, face = files.get(names[label["image_id"]]), face[face[:, 2] == 2, :2]
        _, _, width, height = label["bbox"]
        if file is None or len(face) < 2 or height < 70 or label["area"] < 0.3 * width * height:
            continue
        photo = Image.open(file).convert("RGB")
        mask = Image.new("L", photo.size)
        for outline in label["segmentation"]:
            ImageDraw.Draw(mask).polygon(outline, 255)
        photo.putalpha(mask.filter(ImageFilter.GaussianBlur(1)))
        box = photo.getbbox() or (0, 0, *photo.size)
        cut_out = photo.crop(box)
        if mask.getpixel(face.mean(0).astype(int).tolist()):
            people.append(Person(cut_out, (face.mean(0) - box[:2]) / cut_out.size))
    return people


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("unpacked", "no_people", "close_up", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    # Only the photos that the recipe trains on, so that its validation images stay unseen.
    recipe = load_recipe("consistent-point-small")
    datasets = [find_dataset(arguments.close_up), find_dataset(arguments.no_people, nobody=True)]
    samples = select(datasets, recipe.data, recipe.schedule.seed).labelled
    people = cut_people(arguments.close_up, [sample.image for sample in samples])

    shared = arguments.unpacked / "usr/share"
    stamps = (file for subject in SUBJECTS for file in (shared / "tuxpaint/stamps" / subject).rglob("*.png"))
    things = [Image.open(file).convert("RGBA") for file in sorted(stamps) if "cartoon" not in file.parts]
    files = sorted({file.resolve() for pattern in WALLPAPERS for file in shared.glob(pattern)})
    if not (things and files and people):
        parser.error("found no stamps, no wallpapers or nobody to cut out. docs/training.md has the inputs")
    files = [file for file in files if WALLPAPER_WITH_A_PERSON not in file.parts]
    files += [sample.image for sample in samples if not len(sample.heads)]
    photos = [ImageOps.contain(Image.open(file).convert("RGB"), (1400, 1400)) for file in files]

    arguments.out.mkdir(parents=True, exist_ok=True)
    for number in range(EMPTY + PEOPLED):
        rng = np.random.default_rng(number)
        picture = backdrop(photos[number % len(photos)], rng)
        for _ in range(rng.integers(1, 8 if number < EMPTY else 4)):
            add_things(picture, things[rng.integers(len(things))], rng)
        heads = add_people(picture, people, rng) if number >= EMPTY else []
        picture.save(arguments.out / f"{number:03}.jpg", quality=90)
        np.savetxt(arguments.out / f"{number:03}.txt", heads, "%.1f")


if __name__ == "__main__":
    main()
