"""`compression: auto`: tries the next codec up or down now and then, and keeps what delivers more.

There is no input or output here.
"""

from dataclasses import dataclass, field
from itertools import accumulate
from statistics import linear_regression

from delta.model.messages import Codec

LADDER: tuple[Codec | None, ...] = (None, "lz4", "zstd")
# A stint's first third is not measured: the link still has the chunks of the one before.
LEAST_CHUNKS, CHUNKS_PER_STREAM, MAX_CHUNKS = 21, 6, 3000
LEAST_S = 0.3
# A stronger codec has to bring this much of what its ratio promises, or it may be noise.
SHARE_OF_PROMISE, LEAST_GAIN = 0.3, 0.03
FIRST_REST, LONGEST_REST = 4, 32  # between two trials, in lengths of a stint


@dataclass
class Stint:
    """Chunks that are sent one after another with one codec."""

    rung: int
    began: float
    n_sent: int = 0
    sample_bytes: int = 0
    sent_bytes: int = 0
    compressing_s: float = 0.0
    acks: list[tuple[float, int]] = field(default_factory=list)  # when, and of how many bytes

    @property
    def ratio(self) -> float:
        return self.sample_bytes / self.sent_bytes

    @property
    def s_per_byte(self) -> float:
        """A slope, since acks come in bursts. The link's queue can hide a slow codec."""
        times, sizes = zip(*self.acks[len(self.acks) // 3 :], strict=True)
        slope = linear_regression(list(accumulate(sizes)), times).slope
        return max(slope, self.compressing_s / self.sample_bytes)


class Chooser:
    def __init__(self) -> None:
        self._rung, self._step, self._rest = 0, 1, FIRST_REST
        self.restart()

    def restart(self, n_streams: int = 1) -> None:
        """For a new connection, which will not ack what the last one was sent."""
        self._length = max(LEAST_CHUNKS, CHUNKS_PER_STREAM * n_streams)
        self._stints: list[Stint] = []  # the codec in use, and then the one on trial
        self._open: Stint | None = None
        self._unacked: dict[int, tuple[Stint, int]] = {}
        self._resting = 0

    def choose(self, now: float) -> Codec | None:
        """For the next chunk."""
        if self._open and self._is_long_enough(self._open, now):
            self._open = None
        if self._open is None and len(self._stints) < 2 and not self._resting:
            self._open = Stint(self._rival if self._stints else self._rung, now)
            self._stints.append(self._open)
        self._resting = max(self._resting - 1, 0)
        self._judge()
        return LADDER[self._open.rung if self._open else self._rung]

    def note_sent(
        self, index: int, sample_bytes: int, sent_bytes: int, compressing_s: float
    ) -> None:
        if stint := self._open:
            stint.n_sent += 1
            stint.sample_bytes += sample_bytes
            stint.sent_bytes += sent_bytes
            stint.compressing_s += compressing_s
            self._unacked[index] = stint, sample_bytes

    def note_ack(self, index: int, now: float) -> None:
        if sent := self._unacked.pop(index, None):
            sent[0].acks.append((now, sent[1]))

    @property
    def _rival(self) -> int:
        rung = self._rung + self._step
        return rung if 0 <= rung < len(LADDER) else self._rung - self._step

    def _is_long_enough(self, stint: Stint, now: float) -> bool:
        is_timed = now - stint.began >= LEAST_S or stint.n_sent >= MAX_CHUNKS
        return stint.n_sent >= self._length and is_timed

    def _judge(self) -> None:
        if len(self._stints) < 2 or self._open or self._unacked:
            return
        weaker, stronger = sorted(self._stints, key=lambda stint: stint.rung)
        promise = stronger.ratio / weaker.ratio - 1
        needed = 1 + max(SHARE_OF_PROMISE * promise, LEAST_GAIN)
        pays = promise > LEAST_GAIN and weaker.s_per_byte > needed * stronger.s_per_byte
        winner, step = stronger if pays else weaker, self._rival - self._rung
        if winner.rung != self._rung and 0 <= winner.rung + step < len(LADDER):
            self._step, self._rest = step, FIRST_REST  # the next rung may be better still
        else:
            self._step, self._resting = -step, self._rest * max(s.n_sent for s in self._stints)
            self._rest = min(2 * self._rest, LONGEST_REST)
        self._rung, self._stints = winner.rung, []
