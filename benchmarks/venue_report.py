"""A report over 30 days of 16 cameras, each with a zone, against counting 100 photos.

python benchmarks/venue_report.py [--keep FOLDER]
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import crowdzoo
from crowdzoo.predictor.venue import Site, write_report
from crowdzoo.results.events import Incident
from crowdzoo.scenes import draw_scene
from crowdzoo.sinks.venue.database import open_database
from crowdzoo.sinks.venue.store import Store

NAMES, DAYS = [f"camera {number}" for number in range(16)], 30


def fill(folder, start):
    text = 'time_zone = "Europe/London"\n'
    for name in NAMES:
        text += f'[[cameras]]\nname = "{name}"\naddress = 0\nzones = [{{ name = "floor", limit = 180 }}]\n'
    (folder / "site.toml").write_text(text + f'[[totals]]\nname = "all"\nof = {json.dumps(NAMES)}\n')
    site, rng = Site(folder / "site.toml"), np.random.default_rng(0)
    with closing(Store(site)) as store:
        for number in range(DAYS * len(NAMES)):
            began, name = start + timedelta(days=number / len(NAMES)), NAMES[number % len(NAMES)]
            ended = began + timedelta(minutes=9)
            store.keep_incident(Incident(str(number), "raised", name, "floor", "Over", began, ended, 200))
        store.flush()
    times = int(start.timestamp()) // 60 * 60 + 60 * np.arange(DAYS * 24 * 60)
    with closing(open_database(site.history_file, writing=True)) as database, database:
        database.execute("UPDATE runs SET began = ?", (start.timestamp(),))
        for (place,) in database.execute("SELECT id FROM places").fetchall():
            means = 100 + 80 * np.sin(times * 2 * np.pi / 86_400) + rng.uniform(-15, 15, len(times))
            rows = (
                (place, t, m, m + 9, 60 * (m > 180))
                for t, m in zip(times.tolist(), means.tolist(), strict=True)
            )
            database.executemany("INSERT INTO counts VALUES (?, ?, 60, ?, ?, ?)", rows)
    return site


def timed(work):
    began = np.array([time.perf_counter(), time.process_time()])
    work()
    return "{:.2f} s, or {:.2f} s of CPU".format(*(time.perf_counter(), time.process_time()) - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder for the history and the report")
    keep, start = parser.parse_args().keep, datetime.now(UTC) - timedelta(days=DAYS)
    with tempfile.TemporaryDirectory() as scratch:
        if keep:
            keep.mkdir(parents=True)
        site, model = fill(folder := keep or Path(scratch), start), crowdzoo.load()
        draw_scene(100)[0].save(photo := folder / "photo.jpg")
        model.predict(photo)
        print("100 photos:", timed(lambda: [model.predict(photo).count for _ in range(100)]))
        print("The report:", timed(lambda: write_report(site, start, None, folder / "report.html")))
        for file in (site.history_file, folder / "report.html", folder / "report.csv"):
            print(f"{file.name}: {file.stat().st_size / 1e6:.1f} MB")
