"""Work out how fast a run went, and what held it back, from the times in its ledger."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean, median_high
from typing import NamedTuple

from delta.results.snapshot import RunSnapshot
from delta.storage.ledger import Entry, Timing

# The stages that workers run, each with its name at the start of a sentence.
WORK_STAGES = {"stft": "The STFT", "kernels": "The kernels", "store": "The store"}
REMEDIES = {
    "stft": "add ranks, or use fewer preprocessing steps",
    "kernels": "add ranks, or choose fewer pairs",
    "store": "choose fewer pairs, a band or a largest lag, or a faster store",
}
# The rate of a run in progress is that of its latest chunks.
LATEST_CHUNKS = 20
# A run that finished no chunk for longer than this stood still.
PAUSE_S = 30.0
# The processor holds a run back if at least this many chunks wait for a worker, on average.
MIN_BACKLOG = 0.5
# The workers hold it back if they are also busy for at least this share of the time.
MIN_BUSY_SHARE = 0.5


class ChunkTimes(NamedTuple):
    """When a chunk reached the processor, and when work on it began and finished, in Unix time."""

    arrived: float
    begun: float
    finished: float
    chunk: int


class Rate(NamedTuple):
    """The speed at which a run processes chunks."""

    chunks_per_s: float
    bytes_per_s: float  # of samples
    real_time_factor: float  # seconds of the shot that are processed in one second


class Bottleneck(NamedTuple):
    """What limits a run's speed, with an explanation and a remedy for the user."""

    name: str  # "stream", "dispatch", or one of WORK_STAGES
    explanation: str


def chunk_times(entries: Iterable[Entry]) -> list[ChunkTimes]:
    """Return the times of the chunks that were worked on, in the order in which they finished."""
    times = []
    for entry in entries:
        if work := _work_timings(entry):
            arrived = min(timing.start for timing in entry.timings)
            # The samples are stored while the chunk still waits for a worker.
            begun = min(timing.start for timing in _computing(work) or work)
            times.append(ChunkTimes(arrived, begun, max(map(_end, work)), entry.chunk))
    return sorted(times, key=lambda chunk: chunk.finished)


def rate(snapshot: RunSnapshot, *, is_running: bool) -> Rate | None:
    """Return a run's mean speed, or its latest speed if it is running. None if it is too early."""
    done = chunk_times(snapshot.entries.values())
    seconds = _seconds_per_chunk(done, LATEST_CHUNKS if is_running else len(done))
    if not seconds:
        return None
    n_samples = fmean(snapshot.timebase.chunk(times.chunk).n_samples for times in done)
    n_bytes = snapshot.record.header.chunk_bytes(round(n_samples))
    return Rate(1 / seconds, n_bytes / seconds, n_samples / snapshot.timebase.fs / seconds)


def lag_s(snapshot: RunSnapshot, now: float | None) -> float | None:
    """Return how far the results trail real time, or None if no chunk has been processed.

    The shot is taken to have begun when its first chunk arrived. `now` is the Unix time for a run
    in progress, and None for a run that has ended.
    """
    done = chunk_times(snapshot.entries.values())
    if not done:
        return None
    first = min(done)
    last = snapshot.timebase.chunk(max(times.chunk for times in done))
    recorded_s = last.start_s - snapshot.timebase.chunk(first.chunk).start_s
    return max((now or done[-1].finished) - first.arrived - recorded_s, 0)


def stage_seconds(entries: Iterable[Entry]) -> dict[str, float]:
    """Return the mean time that a chunk spent in each stage."""
    timed = [entry for entry in entries if entry.timings]
    seconds: dict[str, float] = defaultdict(float)
    for entry in timed:
        for timing in entry.timings:
            seconds[timing.stage] += timing.seconds / len(timed)
    return dict(seconds)


def bottleneck(entries: list[Entry]) -> Bottleneck | None:
    """Return what limited a run's speed, or None if fewer than two chunks were processed."""
    done = chunk_times(entries)
    interval_s = _seconds_per_chunk(done, len(done))
    if not interval_s:
        return None
    waited_s = fmean(times.begun - times.arrived for times in done)
    busy = _busy_share(entries, interval_s * len(done))
    facts = (
        f"a chunk waited {1e3 * waited_s:,.0f} ms for a worker, "
        f"and the workers were {busy:.0%} busy"
    )
    # By Little's law, this ratio is the mean number of chunks that wait.
    if waited_s / interval_s < MIN_BACKLOG:
        remedy = "look to the source and the link"
        return Bottleneck("stream", f"The stream set the pace: {facts}. To go faster, {remedy}.")
    if busy < MIN_BUSY_SHARE:
        return Bottleneck(
            "dispatch",
            f"Handing out work set the pace: {facts}. To go faster, raise "
            "processor.chunks_in_flight or source.chunk_size, or give rank 0 a core of its own.",
        )
    seconds = {stage: s for stage, s in stage_seconds(entries).items() if stage in WORK_STAGES}
    slowest = max(seconds, key=seconds.__getitem__)
    share = seconds[slowest] / sum(seconds.values())
    return Bottleneck(
        slowest,
        f"{WORK_STAGES[slowest]} set the pace, with {share:.0%} of the work: {facts}. "
        f"To go faster, {REMEDIES[slowest]}.",
    )


def _seconds_per_chunk(done: list[ChunkTimes], n_latest: int) -> float | None:
    """Return the mean time between the latest chunks, without pauses such as before a resume."""
    if len(done) < 2:
        return None
    moments = [min(done).arrived, *(times.finished for times in done)]
    intervals = [later - earlier for earlier, later in pairwise(moments)][-n_latest:]
    max_interval_s = max(PAUSE_S, 10 * median_high(intervals))
    return fmean(interval for interval in intervals if interval <= max_interval_s)


def _busy_share(entries: list[Entry], wall_s: float) -> float:
    """Return the share of `wall_s` in which a worker was busy, as a mean over the workers.

    A worker with several threads is busy while any of them is.
    """
    work = [timing for entry in entries for timing in _work_timings(entry)]
    # Rank 0 stores the samples, which does not make it a worker.
    workers = {timing.rank for timing in _computing(work) or work}
    work = [timing for timing in work if timing.rank in workers]
    busy_s = 0.0
    busy_until: dict[int, float] = defaultdict(float)
    for timing in sorted(work, key=lambda timing: timing.start):
        busy_s += max(_end(timing) - max(timing.start, busy_until[timing.rank]), 0)
        busy_until[timing.rank] = max(_end(timing), busy_until[timing.rank])
    return min(busy_s / (wall_s * len(busy_until)), 1)


def _work_timings(entry: Entry) -> list[Timing]:
    return [timing for timing in entry.timings if timing.stage in WORK_STAGES]


def _computing(work: list[Timing]) -> list[Timing]:
    return [timing for timing in work if timing.stage != "store"]


def _end(timing: Timing) -> float:
    return timing.start + timing.seconds
