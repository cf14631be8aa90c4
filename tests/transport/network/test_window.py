"""How many streams and chunks in flight a long link gets."""

import pytest
from msgspec.structs import replace

from delta.model.timebase import Span, Timebase
from delta.transport.network.window import MAX_AUTO_STREAMS, ExtraWindow, streams_to_fill
from tests.support.hops import HEADER

ECEI = replace(
    HEADER,
    channels=HEADER.channels.in_a_line([str(i) for i in range(192)]),
    timebase=Timebase(5e5, 10_000, [Span(0, 5_000_000, 0.0)]),
)


@pytest.mark.parametrize(
    ("round_trip_s", "window_mib", "expected"),
    [(2e-4, 4, 1), (0.15, 4, 11), (0.15, 64, 1), (0.6, 4, MAX_AUTO_STREAMS)],
)
def test_auto_opens_the_streams_that_the_source_needs(round_trip_s, window_mib, expected):
    assert streams_to_fill(ECEI, round_trip_s, window_mib * 2**20) == expected


def test_the_window_follows_the_round_trip_and_the_acks_up_to_its_limit():
    extra_window = ExtraWindow(ECEI, 400e6, 2000)
    assert (extra_window.chunks(2e-4, 0), extra_window.chunks(0.15, 0)) == (0, 22)
    for i in range(60):
        extra_window.note_ack(10 + i / 200)
    assert extra_window.chunks(0.15, 10.3) == 60
    for i in range(60):
        extra_window.note_ack(10.3 + i / 1000)
    assert extra_window.chunks(0.15, 10.4) == 104  # 400 MB
    assert extra_window.chunks(0.15, 20) == 22
