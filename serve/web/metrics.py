"""Prometheus metrics. A camera that is out has no count at all, so that no graph shows it as empty."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from crowdzoo import Result
from crowdzoo.serve.web.service import Service


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self.held = 0
        self.registry = CollectorRegistry()
        self._service = service
        self._requests = Counter(
            "crowdzoo_requests", "API requests to count.", ["status"], registry=self.registry
        )
        self._seconds = Histogram(
            "crowdzoo_request_seconds", "From request to count.", registry=self.registry
        )
        self.registry.register(self)

    def record(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        if status == 200:
            self._seconds.observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("crowdzoo_camera_up", "1 while it is being counted.", labels=["camera"])
        people = GaugeMetricFamily("crowdzoo_camera_people", "The smoothed count.", labels=["camera"])
        in_zone = GaugeMetricFamily("crowdzoo_zone_people", "The smoothed count.", labels=["camera", "zone"])
        alert = GaugeMetricFamily("crowdzoo_zone_alert", "1 while it is raised.", labels=["camera", "zone"])
        for camera in self._service.cameras:
            item = self._service.latest(camera)
            up.add_metric([camera], isinstance(item, Result))
            if isinstance(item, Result):
                people.add_metric([camera], item.smoothed_count or 0)
            for own in (item and item.zones) or ():
                if own.smoothed_count is not None:
                    in_zone.add_metric([camera, own.zone.name], own.smoothed_count)
                if own.zone.has_limit:
                    alert.add_metric([camera, own.zone.name], own.alert)
        yield from (
            up,
            people,
            in_zone,
            alert,
            GaugeMetricFamily("crowdzoo_requests_held", "Waiting or running.", self.held),
        )
