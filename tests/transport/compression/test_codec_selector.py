"""`compression: auto` keeps the codec that delivers the most, on a simulated link."""

import heapq
from collections import Counter

import numpy as np
import pytest

from delta.transport.compression.codec_selector import CodecSelector

MB, RATIOS = 3.84, {None: 1.0, "lz4": 1.5, "zstd": 1.8}


def choices(link_mb_s, codec_mb_s, source_mb_s=900, receiver_mb_s=900, ratios=RATIOS):
    """A sender, a link of 150 ms and a receiver, on a made-up clock with a tenth of jitter."""
    selector, noise, acks, chosen = CodecSelector(), np.random.default_rng(1), [], []
    now = link_free = receiver_free = 0.0
    for index in range(3000):
        while acks and (len(acks) >= 30 or acks[0][0] <= now):
            at, acked = heapq.heappop(acks)
            selector.note_ack(acked, now := max(now, at))
        chosen.append(codec := selector.choose(now))
        size, slow = MB / ratios[codec], noise.uniform(0.9, 1.1, 3)
        now += slow[0] * MB / min(source_mb_s, codec_mb_s.get(codec, np.inf))
        selector.note_sent(
            index, int(MB * 1e6), int(size * 1e6), MB / codec_mb_s.get(codec, np.inf)
        )
        link_free = max(link_free, now) + slow[1] * size / link_mb_s(index)
        receiver_free = max(receiver_free, link_free + 0.075) + slow[2] * MB / receiver_mb_s
        heapq.heappush(acks, (receiver_free + 0.075, index))
    return chosen


QUICK = {"lz4": 1000, "zstd": 500}


@pytest.mark.parametrize(
    ("case", "best"),
    [
        ({"link_mb_s": lambda _: 100, "codec_mb_s": QUICK}, "zstd"),
        ({"link_mb_s": lambda _: 100, "codec_mb_s": {"lz4": 1000, "zstd": 60}}, "lz4"),
        ({"link_mb_s": lambda _: 100, "codec_mb_s": {"lz4": 50, "zstd": 30}}, None),
        ({"link_mb_s": lambda _: 2000, "codec_mb_s": QUICK}, None),
        ({"link_mb_s": lambda _: 300, "codec_mb_s": QUICK, "source_mb_s": 192}, None),
        ({"link_mb_s": lambda _: 100, "codec_mb_s": QUICK, "receiver_mb_s": 80}, None),
        (
            {"link_mb_s": lambda _: 100, "codec_mb_s": QUICK, "ratios": dict.fromkeys(RATIOS, 1)},
            None,
        ),
    ],
    ids=["slow-link", "slow-zstd", "slow-cpu", "fast-link", "real-time", "slow-receiver", "noise"],
)
def test_auto_settles_on_what_delivers_most(case, best):
    assert Counter(choices(**case))[best] > 0.85 * 3000


def test_auto_follows_a_link_that_changes():
    chosen = choices(lambda index: 100 if index < 500 else 3000, {"lz4": 700, "zstd": 300})
    assert Counter(chosen[200:500])["zstd"] > 240
    assert Counter(chosen[2000:])[None] > 850
