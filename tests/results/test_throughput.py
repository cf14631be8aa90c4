"""Ledgers of a made-up processor with one worker, whose bottleneck is known."""

from dataclasses import replace

import pytest

from delta.results import throughput
from delta.results.run import snapshot_of
from delta.storage.ledger import Entry, Timing
from tests.support.records import noise_source, stored_run


def ledger(every_s, idle_s=0.0, n_chunks=8, pause_s=0.0, **seconds):
    entries, free = [], 0.0
    for chunk in range(n_chunks):
        arrived = chunk * every_s + pause_s * (chunk >= 4)
        free = max(free + idle_s, arrived)
        timings = [Timing("queue", 0, arrived, free - arrived)]
        for stage in ("stft", "kernels", "store"):
            timings.append(Timing(stage, 1, free, seconds.get(stage, 0.01)))
            free += timings[-1].seconds
        entries.append(Entry(chunk, "stored", timings=timings))
    return entries


@pytest.mark.parametrize(
    ("entries", "name"),
    [
        (ledger(1, store=0.5), "stream"),
        (ledger(0.01, store=0.5), "store"),
        (ledger(0.01, store=0.5, pause_s=3600), "store"),
        (ledger(0.01, kernels=0.1), "kernels"),
        (ledger(0.01, stft=0.1), "stft"),
        (ledger(0.01, idle_s=0.2), "dispatch"),
    ],
)
def test_the_bottleneck_is_named(entries, name):
    assert throughput.bottleneck(entries).name == name


def test_rate_and_lag(tmp_path):
    """Chunks of 10 ms and 20 kB, each of which takes 100 ms."""
    stored = snapshot_of(stored_run(tmp_path, noise_source(tmp_path)[0], stft={"nfft": 64}))
    stored = replace(stored, entries=dict(enumerate(ledger(0.01, kernels=0.08))))
    assert throughput.rate(stored, is_running=False) == pytest.approx((10, 200e3, 0.1))
    assert throughput.lag_s(stored, None) == pytest.approx(0.8 - 0.07)
    assert throughput.lag_s(stored, now=5) == pytest.approx(5 - 0.07)
