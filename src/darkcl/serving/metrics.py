"""The server's Prometheus metrics. No label holds a client's text, so their number is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.waiting = Gauge("darkcl_waiting_requests", "Requests in the queue.", registry=registry)
        self.batch_size = Histogram("darkcl_batch_size", "Pictures run at once.", buckets=(1, 4, 16), registry=registry)
        self._requests = Counter("darkcl_requests", "Requests answered.", ["api", "status"], registry=registry)
        self._seconds = Histogram(
            "darkcl_request_seconds", "From a request to its answer.", ["api"], buckets=_SECONDS, registry=registry
        )

    def count(self, api: str, status: int, seconds: float) -> None:
        self._requests.labels(api, status).inc()
        self._seconds.labels(api).observe(seconds)
