"""Metrics and progress."""

import logging
import re
from http.client import HTTPConnection

import pytest

from delta.errors import InputError
from delta.runtime import metrics
from delta.runtime import progress as progress_module
from delta.runtime.progress import progress


def test_metrics_count_from_the_moment_that_they_are_served(monkeypatch, caplog):
    for metric in (metrics.CHUNKS, metrics.BYTES, metrics.QUEUE, metrics.STAGES):
        monkeypatch.setattr(metric, "_collector", None)
    caplog.set_level(logging.INFO, "delta")
    metrics.CHUNKS.inc("stored")
    with metrics.serve_metrics("0"):
        metrics.CHUNKS.inc("stored", 2)
        metrics.QUEUE.set_function("spool", lambda: 5)
        metrics.STAGES.observe("stft", 0.25)
        port = re.search(r"metrics are on 127\.0\.0\.1, port (\d+)", caplog.text)[1]
        connection = HTTPConnection("127.0.0.1", int(port))
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
        connection.close()
    assert 'delta_chunks_total{fate="stored"} 2.0' in lines
    assert 'delta_queue_chunks{queue="spool"} 5.0' in lines
    assert 'delta_stage_seconds_sum{stage="stft"} 0.25' in lines


@pytest.mark.parametrize("address", ["", "port", "65536", "127.0.0.1:"])
def test_a_wrong_metrics_address(address):
    with pytest.raises(InputError, match="give a port"), metrics.serve_metrics(address):
        pass


@pytest.mark.parametrize(
    ("unit", "interval_s", "lines"),
    [("chunks", 0, ["stored 1 of 4 chunks"]), (None, 0, ["stored 25%"]), ("chunks", 1e6, [])],
)
def test_progress_in_a_batch_log(monkeypatch, caplog, capsys, unit, interval_s, lines):
    monkeypatch.setattr(progress_module, "LOG_INTERVAL_S", interval_s)
    caplog.set_level(logging.INFO, "delta")
    with progress("stored", unit) as report:
        report(1, 4)
    assert caplog.messages == lines
