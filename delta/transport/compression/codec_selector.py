"""Chooses the codec for `compression: auto`, by measuring which one delivers the most samples.

Now and then it times the codec in use and the next stronger or weaker one, and keeps the better. It
does no I/O.
"""

from dataclasses import dataclass, field
from itertools import accumulate
from statistics import linear_regression

from delta.model.messages import Codec

# The codecs go from the weakest to the strongest. A level is an index into them.
CODECS: tuple[Codec | None, ...] = (None, "lz4", "zstd")
# A trial's first third is not measured, because the link still carries earlier chunks.
MIN_TRIAL_CHUNKS = 21
CHUNKS_PER_STREAM = 6
MAX_TRIAL_CHUNKS = 3000
MIN_TRIAL_S = 0.3
# A stronger codec must achieve this share of the gain that its ratio allows. Less may be noise.
MIN_SHARE_OF_IDEAL_GAIN = 0.3
MIN_GAIN = 0.03
# The pauses between two comparisons are measured in lengths of a trial.
FIRST_PAUSE = 4
LONGEST_PAUSE = 32


@dataclass
class Trial:
    """The measurements of a series of chunks that are all sent with one codec."""

    level: int
    started_at: float
    n_sent: int = 0
    sample_bytes: int = 0
    sent_bytes: int = 0
    compressing_s: float = 0.0
    # Each ack has its time and its chunk's uncompressed bytes.
    acks: list[tuple[float, int]] = field(default_factory=list)

    @property
    def ratio(self) -> float:
        """The compression ratio that was achieved."""
        return self.sample_bytes / self.sent_bytes

    @property
    def s_per_byte(self) -> float:
        """The seconds that it took to deliver one uncompressed byte.

        This is a fitted slope, because acks come in bursts. It is never less than the time spent
        compressing, because the link's queue can hide a slow codec.
        """
        times, sizes = zip(*self.acks[len(self.acks) // 3 :], strict=True)
        slope = linear_regression(list(accumulate(sizes)), times).slope
        return max(slope, self.compressing_s / self.sample_bytes)


class CodecSelector:
    """Chooses a codec for each chunk, from the times at which earlier chunks were acked."""

    def __init__(self) -> None:
        self._level = 0
        self._direction = 1
        self._pause = FIRST_PAUSE
        self.restart()

    def restart(self, n_streams: int = 1) -> None:
        """Drop the running trials, because a new connection will not ack their chunks."""
        self._min_chunks = max(MIN_TRIAL_CHUNKS, CHUNKS_PER_STREAM * n_streams)
        self._trials: list[Trial] = []  # The codec in use comes first, then its challenger.
        self._running: Trial | None = None
        self._unacked: dict[int, tuple[Trial, int]] = {}
        self._chunks_until_trial = 0

    def choose(self, now: float) -> Codec | None:
        """Return the codec for the next chunk, or None to send it uncompressed."""
        if self._running and self._is_long_enough(self._running, now):
            self._running = None
        if self._running is None and len(self._trials) < 2 and not self._chunks_until_trial:
            self._running = Trial(self._challenger if self._trials else self._level, now)
            self._trials.append(self._running)
        self._chunks_until_trial = max(self._chunks_until_trial - 1, 0)
        self._choose_winner()
        return CODECS[self._running.level if self._running else self._level]

    def note_sent(
        self, index: int, sample_bytes: int, sent_bytes: int, compressing_s: float
    ) -> None:
        """Record a chunk's size before and after compression, and the time that this took."""
        if trial := self._running:
            trial.n_sent += 1
            trial.sample_bytes += sample_bytes
            trial.sent_bytes += sent_bytes
            trial.compressing_s += compressing_s
            self._unacked[index] = trial, sample_bytes

    def note_ack(self, index: int, now: float) -> None:
        """Record the time of a chunk's ack."""
        if sent := self._unacked.pop(index, None):
            trial, sample_bytes = sent
            trial.acks.append((now, sample_bytes))

    @property
    def _challenger(self) -> int:
        """The level to compare with the one in use."""
        level = self._level + self._direction
        return level if 0 <= level < len(CODECS) else self._level - self._direction

    def _is_long_enough(self, trial: Trial, now: float) -> bool:
        is_timed = now - trial.started_at >= MIN_TRIAL_S or trial.n_sent >= MAX_TRIAL_CHUNKS
        return trial.n_sent >= self._min_chunks and is_timed

    def _choose_winner(self) -> None:
        """Once both trials are acked, keep the better codec and plan the next comparison."""
        if len(self._trials) < 2 or self._running or self._unacked:
            return
        weaker, stronger = sorted(self._trials, key=lambda trial: trial.level)
        ideal_gain = stronger.ratio / weaker.ratio - 1
        min_speedup = 1 + max(MIN_SHARE_OF_IDEAL_GAIN * ideal_gain, MIN_GAIN)
        is_worthwhile = (
            ideal_gain > MIN_GAIN and weaker.s_per_byte > min_speedup * stronger.s_per_byte
        )
        winner = stronger if is_worthwhile else weaker
        direction = self._challenger - self._level
        if winner.level != self._level and 0 <= winner.level + direction < len(CODECS):
            # The next level may be better still, so it is tried at once.
            self._direction = direction
            self._pause = FIRST_PAUSE
        else:
            self._direction = -direction
            self._chunks_until_trial = self._pause * max(s.n_sent for s in self._trials)
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
        self._level = winner.level
        self._trials = []
