"""How fast a run went, and what held it back, from the times in its ledger."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from delta.results.snapshot import RunSnapshot
from delta.storage.ledger import Entry, Timing

WORK = {"stft": "the STFT", "kernels": "the kernels", "store": "the store"}
REMEDIES = {
    "stft": "add ranks, or use fewer preprocessing steps",
    "kernels": "add ranks, or choose fewer pairs",
    "store": "choose fewer pairs, a band or a largest lag, or a faster store",
}
LATEST_CHUNKS = 20  # whose rate is a running run's
PAUSE_S = 30.0  # with no chunk for longer, the run stood still
# Chunks that wait, on average, when the processor is what holds a run back.
LEAST_BACKLOG = 0.5
LEAST_BUSY_SHARE = 0.5


class Passage(NamedTuple):
    """One chunk's way through the processor, in Unix time."""

    arrived: float
    begun: float
    finished: float
    chunk: int


class Rate(NamedTuple):
    chunks_per_s: float
    bytes_per_s: float  # of samples
    of_real_time: float


class Bottleneck(NamedTuple):
    name: str  # stream, dispatch, or a stage
    words: str


def passages(entries: Iterable[Entry]) -> list[Passage]:
    """In the order in which they finished."""
    found = []
    for entry in entries:
        if work := [timing for timing in entry.timings if timing.stage in WORK]:
            arrived, begun = (min(t.start for t in each) for each in (entry.timings, work))
            found.append(Passage(arrived, begun, max(map(_end, work)), entry.chunk))
    return sorted(found, key=lambda passage: passage.finished)


def rate(stored: RunSnapshot, *, is_running: bool) -> Rate | None:
    done, header = passages(stored.entries.values()), stored.record.header
    if not (seconds := _seconds_a_chunk(done, LATEST_CHUNKS if is_running else len(done))):
        return None
    n_samples = fmean(header.timebase.chunk(passage.chunk).n_samples for passage in done)
    recorded_s = n_samples / header.timebase.fs
    return Rate(1 / seconds, header.chunk_bytes(round(n_samples)) / seconds, recorded_s / seconds)


def lag_s(stored: RunSnapshot, now: float | None) -> float | None:
    """How far the results trail a shot that began when its first chunk came. `now` if it runs."""
    timebase = stored.record.header.timebase
    if not (done := passages(stored.entries.values())):
        return None
    first = min(done)
    last = timebase.chunk(max(passage.chunk for passage in done))
    recorded_s = last.start_s - timebase.chunk(first.chunk).start_s
    return max((now or done[-1].finished) - first.arrived - recorded_s, 0)


def stage_seconds(entries: Iterable[Entry]) -> dict[str, float]:
    """The mean for a chunk."""
    timed = [entry for entry in entries if entry.timings]
    seconds: dict[str, float] = defaultdict(float)
    for timing in (timing for entry in timed for timing in entry.timings):
        seconds[timing.stage] += timing.seconds / len(timed)
    return dict(seconds)


def bottleneck(entries: list[Entry]) -> Bottleneck | None:
    done = passages(entries)
    if not (pace_s := _seconds_a_chunk(done, len(done))):
        return None
    waited_s = fmean(passage.begun - passage.arrived for passage in done)
    busy = _busy_share(entries, pace_s * len(done))
    facts = f"a chunk waited {_ms(waited_s)} for a worker, and the workers were {busy:.0%} busy"
    if waited_s / pace_s < LEAST_BACKLOG:  # Little's law
        remedy = "look to the source and the link"
        return Bottleneck("stream", f"The stream set the pace: {facts}. To go faster, {remedy}.")
    if busy < LEAST_BUSY_SHARE:
        return Bottleneck(
            "dispatch",
            f"Handing out work set the pace: {facts}. To go faster, raise "
            "processor.chunks_in_flight or source.chunk_size, or give rank 0 a core of its own.",
        )
    seconds = {stage: s for stage, s in stage_seconds(entries).items() if stage in WORK}
    stage = max(seconds, key=seconds.__getitem__)
    share = seconds[stage] / sum(seconds.values())
    return Bottleneck(
        stage,
        f"T{WORK[stage][1:]} set the pace, with {share:.0%} of the work: {facts}. "
        f"To go faster, {REMEDIES[stage]}.",
    )


def _seconds_a_chunk(done: list[Passage], n_latest: int) -> float | None:
    """Pauses, as before a resume, are left out."""
    if len(done) < 2:
        return None
    times = [min(done).arrived, *(passage.finished for passage in done)]
    steps = [later - earlier for earlier, later in pairwise(times)][-n_latest:]
    longest = max(PAUSE_S, 10 * sorted(steps)[len(steps) // 2])
    return fmean(step for step in steps if step <= longest)


def _busy_share(entries: list[Entry], wall_s: float) -> float:
    """A rank with several threads is busy while any of them is."""
    work = sorted(
        (timing for entry in entries for timing in entry.timings if timing.stage in WORK),
        key=lambda timing: timing.start,
    )
    busy_s, free_from = 0.0, dict.fromkeys((timing.rank for timing in work), 0.0)
    for timing in work:
        busy_s += max(_end(timing) - max(timing.start, free_from[timing.rank]), 0)
        free_from[timing.rank] = max(_end(timing), free_from[timing.rank])
    return min(busy_s / (wall_s * len(free_from)), 1)


def _end(timing: Timing) -> float:
    return timing.start + timing.seconds


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f} ms"
