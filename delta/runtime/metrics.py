"""The Prometheus metrics of the generator, the middleman and the processor.

Until they are served, updates do nothing.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from delta.errors import InputError

log = logging.getLogger(__name__)

STAGE_BUCKETS_S = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)


@dataclass
class Metric:
    """A Prometheus metric with one label, which can be updated without importing Prometheus.

    `label` is the label's name. The methods take one of its values.
    """

    kind: Literal["Counter", "Gauge", "Histogram"]
    name: str
    description: str
    label: str
    _collector: Any = None

    def inc(self, label: str, amount: float = 1) -> None:
        """Add to a counter."""
        if self._collector:
            self._collector.labels(label).inc(amount)

    def observe(self, label: str, value: float) -> None:
        """Add a value to a histogram."""
        if self._collector:
            self._collector.labels(label).observe(value)

    def set_function(self, label: str, read: Callable[[], float]) -> None:
        """Have a gauge call `read` for its value whenever Prometheus asks for it."""
        if self._collector:
            self._collector.labels(label).set_function(read)


CHUNKS = Metric("Counter", "chunks", "Chunks by outcome, such as sent, received or stored", "fate")
BYTES = Metric("Counter", "bytes", "Bytes of samples sent or received", "way")
QUEUE = Metric(
    "Gauge", "queue_chunks", "Chunks that wait for an ack, on disk, or for a worker", "queue"
)
STAGES = Metric("Histogram", "stage_seconds", "The time of each task, and in the queue", "stage")


@contextmanager
def serve_metrics(address: str | None) -> Iterator[None]:
    """Serve the metrics at `[HOST:]PORT`, by default on loopback. With None, serve nothing."""
    if address is None:
        yield
        return
    import prometheus_client as prometheus

    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    registry = prometheus.CollectorRegistry()
    if not (port.isdecimal() and len(port) < 6 and int(port) < 2**16):
        raise InputError(f"--metrics cannot be {address!r}: give a port, or ADDRESS:PORT")
    try:
        server, _thread = prometheus.start_http_server(int(port), host, registry)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot serve metrics at {address} ({cause}): choose another") from None
    prometheus.ProcessCollector(registry=registry)
    for metric in (CHUNKS, BYTES, QUEUE, STAGES):
        options = {"buckets": STAGE_BUCKETS_S} if metric.kind == "Histogram" else {}
        metric._collector = getattr(prometheus, metric.kind)(
            metric.name, metric.description, [metric.label], "delta", registry=registry, **options
        )
    log.info("metrics are on %s, port %d", host, server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
