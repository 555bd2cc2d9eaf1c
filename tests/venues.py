"""A hall with a wall behind its crowd, site files, and cameras whose time the test sets."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
from PIL import Image, ImageFilter
from videos import SOME_SCENE, crowd

from crowdzoo import Result
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.video.gaps import Gap
from crowdzoo.results.tracking import Tracker
from crowdzoo.results.venue.site import Site


@cache
def hall(people, seed=0):
    shades = np.random.default_rng(seed).integers(70, 200, (8, 20, 1)).repeat(3, 2).astype(np.uint8)
    wall = np.asarray(Image.fromarray(shades).resize((320, 112), Image.Resampling.NEAREST))
    return np.vstack([wall, crowd(people, 320, 160)])


def blurred(pixels, radius=4):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius)))


def site_of(folder, text, zone="Europe/London"):
    (folder / "site.toml").write_text(f'time_zone = "{zone}"\n{text}', encoding="utf-8")
    return Site(folder / "site.toml")


class LivePicture(Picture):
    @property
    def alive(self):
        return min(self.time, self.feed.trusted_until)


class Stage:
    """What `Model.stream` would give, a frame a second."""

    def __init__(self, zones=(), standing=(), start=None):
        self.tracker, self.feeds, self.seen = Tracker(zones, standing), {}, {}
        self.start, self.time = start or datetime.now(UTC), 0

    def item(self, name, people, pixels=None, head=(1, 1)):
        """With None for the people, an outage."""
        feed = self.feeds.setdefault(name, Feed(name, live=True))
        clock = self.start + timedelta(seconds=self.time)
        if people is None:
            lasted = self.time - self.seen.get(name, 0)
            return self.tracker.follow(
                Gap(feed, "disconnected", "no answer", self.time, clock, lasted=lasted)
            )
        picture = LivePicture(SOME_SCENE if pixels is None else pixels, source=name)
        picture.feed, picture.frame, picture.time, picture.clock = feed, self.time, self.time, clock
        self.seen[name] = self.time
        return self.tracker.follow(
            Result(picture, np.full((people, 2), head, np.float32), np.ones(people, np.float32), 1)
        )
