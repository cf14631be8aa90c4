"""How much has to be on its way to fill a long link. There is no input or output here."""

from collections import deque
from math import ceil

from delta.model.messages import Header

# A chunk's ack takes a round trip, and about one more for its own bytes to get through TCP's
# window. The third lets the window grow for as long as the rate does.
ROUND_TRIPS = 3
HEADROOM = 1.5  # over the source's own rate, so that a stream can catch up
MAX_AUTO_STREAMS = 16


def source_bytes_per_s(header: Header) -> float:
    return header.chunk_bytes(1) * header.timebase.fs


def streams_to_fill(header: Header, round_trip_s: float, tcp_window_bytes: int) -> int:
    """One connection carries no more than its window in a round trip."""
    on_the_way = HEADROOM * source_bytes_per_s(header) * round_trip_s
    return max(ceil(min(on_the_way / tcp_window_bytes, MAX_AUTO_STREAMS)), 1)


class Allowance:
    """The chunks that may be unacked beyond those that the receiver works on."""

    def __init__(self, header: Header, max_bytes: float, most_chunks: int) -> None:
        timebase = header.timebase
        self._chunks_per_s = timebase.fs / timebase.longest_chunk
        self._most = min(max_bytes // header.max_chunk_bytes, most_chunks)
        self._acked_at: deque[float] = deque(maxlen=most_chunks)

    def note_ack(self, now: float) -> None:
        self._acked_at.append(now)

    def chunks(self, round_trip_s: float, now: float) -> int:
        """What the source makes in a few round trips, or what was acked in them if that is more."""
        span_s = ROUND_TRIPS * round_trip_s
        while self._acked_at and self._acked_at[0] < now - span_s:
            self._acked_at.popleft()
        return int(min(max(self._chunks_per_s * span_s, len(self._acked_at)), self._most))
