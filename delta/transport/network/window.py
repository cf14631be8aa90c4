"""Computes how many streams and unacked chunks it takes to fill a long link. It does no I/O."""

from collections import deque
from math import ceil

from delta.model.messages import Header

# A chunk's ack takes a round trip, and about one more for its own bytes to get through TCP's
# window. The third lets the window grow for as long as the rate does.
ROUND_TRIPS = 3
HEADROOM = 1.5  # The link should beat the source's rate by this factor, so that it can catch up.
MAX_AUTO_STREAMS = 16


def source_bytes_per_s(header: Header) -> float:
    """Return the rate at which the source produces samples, in bytes a second."""
    return header.chunk_bytes(1) * header.timebase.fs


def streams_to_fill(header: Header, round_trip_s: float, tcp_window_bytes: int) -> int:
    """Return how many TCP connections keep up with the source, at one window a round trip each."""
    bytes_in_flight = HEADROOM * source_bytes_per_s(header) * round_trip_s
    return max(ceil(min(bytes_in_flight / tcp_window_bytes, MAX_AUTO_STREAMS)), 1)


class ExtraWindow:
    """The number of chunks that may be in flight beyond those that the receiver works on."""

    def __init__(self, header: Header, max_bytes: float, max_chunks: int) -> None:
        timebase = header.timebase
        self._chunks_per_s = timebase.fs / timebase.longest_chunk
        self._max_chunks = min(max_bytes // header.max_chunk_bytes, max_chunks)
        self._acked_at: deque[float] = deque(maxlen=max_chunks)

    def note_ack(self, now: float) -> None:
        """Record the time of an ack."""
        self._acked_at.append(now)

    def chunks(self, round_trip_s: float, now: float) -> int:
        """Return how many chunks are produced in a few round trips, or acked if that is more."""
        span_s = ROUND_TRIPS * round_trip_s
        while self._acked_at and self._acked_at[0] < now - span_s:
            self._acked_at.popleft()
        return int(min(max(self._chunks_per_s * span_s, len(self._acked_at)), self._max_chunks))
