"""The time that a report covers, as people type it, in the site's time."""

import re
from datetime import date, datetime, time, timedelta

from crowdzoo.errors import CrowdzooError
from crowdzoo.results.venue.site import Site

Moment = str | datetime | None

_DAY = timedelta(days=1)
_MOST_DAYS = 3660


def read_period(site: Site, start: Moment, end: Moment, now: datetime) -> tuple[float, float]:
    """In Unix seconds, and no later than `now`. Where clocks go back, an hour counts both times."""
    first, last = _read(site, start, "start"), _read(site, end, "end")
    now = now.astimezone(site.time_zone)
    if isinstance(first, time):
        first = _latest(first, last - timedelta(seconds=1) if isinstance(last, datetime) else now)
    if isinstance(last, time):
        last = _latest(last, first.astimezone(site.time_zone) + _DAY if first else now)
    until = min(max((last or now).replace(fold=fold).timestamp() for fold in (0, 1)), now.timestamp())
    since = first.timestamp() if first else until - _DAY.total_seconds()
    if since >= until:
        reason = "has not begun yet" if since >= now.timestamp() else "must begin before it ends"
        raise CrowdzooError(f"The report's period {reason}. It is now {now:%Y-%m-%d %H:%M} at the site.")
    if until - since > _MOST_DAYS * _DAY.total_seconds():
        raise CrowdzooError(f"A report covers at most {_MOST_DAYS:,} days")
    return since, until


def _read(site: Site, moment: Moment, which: str) -> datetime | time | None:
    """A date alone is that whole day, from the site's `day_starts`."""
    if isinstance(moment, str):
        text = re.sub(r"(?<![\d:+-])\d:", r"0\g<0>", moment.strip())
        try:
            if re.fullmatch(r"\d\d:\d\d(:\d\d)?", text):
                return time(0) if text == "24:00" else time.fromisoformat(text)
            if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
                day = date.fromisoformat(text) + _DAY * (which == "end")
                moment = datetime.combine(day, time.fromisoformat(site.settings.day_starts))
            else:
                moment = datetime.fromisoformat(text)
            if not 1970 < moment.year < 9999:
                raise ValueError
        except (ValueError, OverflowError):
            raise CrowdzooError(
                f'Cannot read the {which} {text!r}. Write it like 19:00, 2030-05-17 or "2030-05-17 19:00".'
            ) from None
    return moment and (moment if moment.tzinfo else moment.replace(tzinfo=site.time_zone))


def _latest(hour: time, before: datetime) -> datetime:
    found = datetime.combine(before.date(), hour, before.tzinfo)
    return found if found <= before else found - _DAY
