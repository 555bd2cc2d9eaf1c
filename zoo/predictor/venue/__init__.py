"""Watch a venue, and report on it.

site = Site("site.toml")
with Venue(site, crowdzoo.load(site.model)).watching() as venue:
    print(venue.status())
"""

from crowdzoo.predictor.venue.check import check_site
from crowdzoo.predictor.venue.watch import Venue
from crowdzoo.results.venue.site import Site
from crowdzoo.sinks.venue.report import write_report

__all__ = ["Site", "Venue", "check_site", "write_report"]
