"""Five lines on a shot that can be read aloud in the control room.

They tell of the recording, the modes, the sawteeth, the other crashes, and the bad channels.
"""

from collections import defaultdict
from itertools import pairwise
from math import ceil, log10
from statistics import median

from delta.analysis.screening import CLIPPED, DIES, LOW_SIGNAL, POLARITY
from delta.analysis.summary import LEVEL
from delta.model.chunkset import ChunkSet
from delta.model.formatting import format_count, join_words
from delta.physics.events.event_list import Event, EventList
from delta.physics.mode_groups import find_precursors, group_repeats, is_sweeping
from delta.physics.mode_names import name_of_numbers
from delta.physics.modes import Mode, ModeList
from delta.physics.ridge_search import MIN_POWER_GAIN
from delta.results.bad_channels import Fault, chunks_without_plasma, find_faults, spans_of
from delta.results.detections import EVENT_NOUNS
from delta.results.health import RunHealth
from delta.results.snapshot import RunSnapshot
from delta.storage.ledger import is_withheld

MAX_MODE_GROUPS = 3
MAX_FAULTS = 4
MAX_NAMES = 5
MAX_GAPS = 2
# Anything shorter is told by its start and its length.
BRIEF_S = 0.01
# Events have a period if most of the times between them are within this share of it.
PERIOD_TOLERANCE = 0.25
FAULT_WORDS = {CLIPPED: "clipped", LOW_SIGNAL: "low signal", POLARITY: "swapped polarity"}


def brief(
    snapshot: RunSnapshot, health: RunHealth, modes: ModeList | str, events: EventList | str
) -> list[str]:
    """Return the five lines. `modes` and `events` may each be the reason why a search failed."""
    writer = _Writer(snapshot, health, modes, events)
    return [
        writer.recording(),
        writer.modes(),
        writer.sawteeth(),
        writer.other_crashes(),
        writer.channels(),
    ]


class _Writer:
    """Writes each line. Pick-up and harmonics are never mentioned."""

    def __init__(
        self,
        snapshot: RunSnapshot,
        health: RunHealth,
        modes: ModeList | str,
        events: EventList | str,
    ) -> None:
        self._snapshot = snapshot
        self._health = health
        self._mode_list = modes
        self._event_list = events
        listed = [] if isinstance(modes, str) else modes.modes
        self._modes = [mode for mode in listed if mode.label == "mode"]
        self._events = [] if isinstance(events, str) else events.events
        self._precursors = find_precursors(self._modes, self._events)
        self._analysed = [entry.chunk for entry in health.ledger if entry.has(LEVEL)]
        self._n_withheld = sum(map(is_withheld, health.ledger))
        self._with_signal = sorted(set(self._analysed) - set(chunks_without_plasma(snapshot)))
        self._extent_s = snapshot.span_s(range(snapshot.record.n_chunks))
        length_s = self._extent_s[1] - self._extent_s[0]
        self._decimals = max(3, ceil(2 - log10(length_s))) if length_s > 0 else 3

    def recording(self) -> str:
        """Say what was recorded, and first of all if the run lacks any of it."""
        header = self._snapshot.record.header
        subject = f"Run {self._snapshot.run_id}" if header.shot is None else f"Shot {header.shot}"
        health = self._health
        if not health.ledger:
            return f"{subject} has no samples so far."
        extent = f"{format_count(len(header.channels), 'channel')} {self._span(*self._extent_s)}"
        if health.status == "complete":
            caveat = ", but the file is not the whole shot" if header.remarks else ""
            left = (
                f" Triage left {self._n_withheld} of its {len(health.ledger)} chunks at the site, "
                "and nothing is known of those."
            )
            return f"{subject} has {extent}{caveat}.{left if self._n_withheld else ''}"
        state = "is still running" if health.status == "running" else "is incomplete"
        if lacking := [e.chunk for e in health.ledger if e.fate != "skipped" and not e.has(LEVEL)]:
            gaps = spans_of(self._snapshot, lacking)
            when = join_words([self._span(*gap) for gap in gaps])
            if len(gaps) > MAX_GAPS:
                when = f"in {len(gaps)} gaps {self._span(gaps[0][0], gaps[-1][1])}"
            return f"{subject} {state}: it has {extent}, but nothing is known {when}."
        return f"{subject} {state}: it has {extent}, and the status below says what it lacks."

    def modes(self) -> str:
        """Describe the modes that are no precursors. One that locks comes first."""
        if isinstance(self._mode_list, str):
            return f"Modes could not be looked for: {self._mode_list}."
        text = self._mode_groups(self._mode_list)
        passed = self._snapshot.record.passed
        if passed and min(passed[1:-1]) < MIN_POWER_GAIN * max(passed):
            text += " Only what passed the run's filters was searched."
        if self._modes and self._n_withheld:
            text += " A mode may go on in the chunks that were left."
        if self._modes and self._mode_list.source != "samples":
            text += " Without the samples, bursts that repeat look like one mode."
        return text

    def sawteeth(self) -> str:
        """Describe the sawteeth, or say why none can be known."""
        if isinstance(self._event_list, str):
            return f"Sawteeth could not be looked for: {self._event_list}."
        if text := self._event_group("sawtooth"):
            return f"{text}."
        if not self._has_positions:
            return (
                "The channels have no positions, so a sawtooth or an ELM counts as a plain crash."
            )
        return self._none_found("sawtooth")

    def other_crashes(self) -> str:
        """Describe the ELMs, and the crashes of no known kind."""
        if isinstance(self._event_list, str):
            return "Neither could ELMs or other crashes."
        if texts := [text for kind in ("elm", "crash") if (text := self._event_group(kind))]:
            return ". ".join(texts) + "."
        return self._none_found("ELM or other crash" if self._has_positions else "crash")

    def channels(self) -> str:
        """Name the channels that are not to be trusted."""
        if not self._analysed:
            return "No channel has been checked."
        if not self._with_signal:
            return "Trust no channel: none has a signal."
        faults = _without_repeats(find_faults(self._snapshot))
        if not faults:
            return "No channel was found faulty."
        phrases = [self._fault(fault) for fault in faults[:MAX_FAULTS]]
        named = {name for fault in faults[:MAX_FAULTS] for name in fault.channels}
        if others := {name for fault in faults for name in fault.channels} - named:
            phrases.append(f"{format_count(len(others), 'other channel')}, listed below")
        return f"Do not trust {'; '.join(phrases)}."

    @property
    def _has_positions(self) -> bool:
        return any(
            each.R is not None or each.z is not None for each in self._snapshot.channels.streamed
        )

    def _none_found(self, noun: str, exception: str = "") -> str:
        if not self._with_signal:
            return f"There is no signal in which to look for any {noun}."
        is_whole = self._health.status == "complete" and not self._n_withheld
        scope = "" if is_whole else " in what is stored"
        return f"No {noun} was found{scope}{exception}."

    def _mode_groups(self, found: ModeList) -> str:
        precursors = {id(mode) for mode in self._precursors.values()}
        groups = group_repeats([mode for mode in self._modes if id(mode) not in precursors])
        if not groups:
            if found.remarks:
                return f"No mode was found, but {'; '.join(found.remarks)}."
            return self._none_found("mode", ", apart from precursors" if precursors else "")
        groups.sort(key=lambda group: group[0].locked_at is None)
        first, *others = (self._mode_group(group) for group in groups[:MAX_MODE_GROUPS])
        if n_left := sum(map(len, groups[MAX_MODE_GROUPS:])):
            others.append(format_count(n_left, "weaker mode"))
        text = f"There {'was' if len(groups[0]) == 1 else 'were'} {first}."
        return f"{text} Also {'; and '.join(others)}." if others else text

    def _mode_group(self, group: list[Mode]) -> str:
        mode = group[0]
        where = self._place(mode.channel)
        if mode.q is not None:
            R = mode.inversion_R
            where = f"{where if R is None else f'inverting at R = {R:.2f} m'} on q = {mode.q:.1f}"
        a_mode = "a mode"
        if numbers := name_of_numbers(mode.m, mode.m_error, mode.n):
            a_mode = f"{'an' if numbers.startswith(('m', 'n', '8', '11/')) else 'a'} {numbers} mode"
        if len(group) > 1:
            when = self._span(min(each.start for each in group), max(each.end for each in group))
            # Across chunks that were not sent, one steady mode would pass for many bursts.
            noun = "stretches of a mode" if self._n_withheld else "bursts"
            return f"{len(group)} {noun} at {_typical_frequency(group)} {when}, strongest {where}"
        when = self._span(mode.start, mode.end)
        frequencies = mode.track.frequency
        if mode.locked_at is not None:
            before = _khz(mode.frequency)
            start, end = self._time(mode.start), self._time(mode.locked_at)
            locking = f"which slowed and locked at {end} s"
            return f"{a_mode} at {before} kHz from {start} s, {where}, {locking}"
        if is_sweeping(mode):
            sweep = f"from {_khz(frequencies[0])} to {_khz(frequencies[-1])} kHz"
            return f"{a_mode} that swept {sweep} {when}, {where}"
        return f"{a_mode} at {_khz(mode.frequency)} kHz {when}, {where}"

    def _event_group(self, kind: str) -> str:
        """Return a sentence, without its full stop, on all events of a kind, or "" for none."""
        events = [event for event in self._events if event.kind == kind]
        if not events:
            return ""
        singular, plural = EVENT_NOUNS[kind]
        if kind == "crash" and self._has_positions:
            singular, plural = f"{singular} of no known kind", f"{plural} of no known kind"
        if len(events) == 1:
            phrases = [f"There was one {singular} at {self._time(events[0].time)} s"]
        else:
            first, last = self._time(events[0].time), self._time(events[-1].time)
            phrases = [f"There were {len(events)} {plural} from {first} to {last} s"]
        if period_s := _period(events):
            phrases.append(f"about every {_duration(period_s)}")
        if radii := [event.inversion_R for event in events if event.inversion_R is not None]:
            phrases.append(f"with the inversion at R = {median(radii):.2f} m")
        else:
            phrases.append(f"deepest {self._place(max(events, key=lambda e: e.size).channel)}")
        if precursors := [self._precursors[event] for event in events if event in self._precursors]:
            share = "each" if len(precursors) == len(events) else f"{len(precursors)} of them"
            after = f"after a precursor at {_typical_frequency(precursors)}"
            phrases.append(after if len(events) == 1 else f"{share} {after}")
        return ", ".join(phrases)

    def _fault(self, fault: Fault) -> str:
        names = fault.channels
        who = f"channel{'s' if len(names) > 1 else ''} {join_words(names)}"
        if len(names) > MAX_NAMES:
            who = f"{len(names)} channels, among them {names[0]} and {names[-1]}"
        (start_s, _), (_, end_s) = fault.spans_s[0], fault.spans_s[-1]
        if fault.reason == DIES:
            return f"{who} (dead from {self._time(start_s)} s)"
        why = FAULT_WORDS.get(fault.reason, fault.reason)
        # The first and the last chunk may lie on the plasma's ramps, where a fault need not show.
        if not ChunkSet.of(*self._with_signal[1:-1] or self._with_signal) - fault.chunks:
            return f"{who} ({why})"
        at_times = "at times " if len(fault.spans_s) > 1 else ""
        return f"{who} ({why} {at_times}{self._span(start_s, end_s)})"

    def _place(self, name: str) -> str:
        channels = self._snapshot.channels
        channel = channels.streamed[channels.index(name)]
        return f"in channel {name}" if channel.R is None else f"near R = {channel.R:.2f} m"

    def _time(self, time_s: float) -> str:
        return f"{round(time_s, self._decimals) + 0:.{self._decimals}f}".rstrip("0").rstrip(".")

    def _span(self, start_s: float, end_s: float) -> str:
        length_s = end_s - start_s
        if length_s < min(BRIEF_S, (self._extent_s[1] - self._extent_s[0]) / 10):
            return f"for {_duration(length_s)} at {self._time(start_s)} s"
        return f"from {self._time(start_s)} to {self._time(end_s)} s"


def _without_repeats(faults: list[Fault]) -> list[Fault]:
    """Return the faults that affect the most data first, and for a channel one reason at a time."""
    told: dict[str, ChunkSet] = defaultdict(ChunkSet)
    kept = []
    # Of a channel's reasons for the same chunks, the last is the most specific.
    for fault in sorted(faults, key=lambda fault: len(fault.chunks))[::-1]:
        if names := [name for name in fault.channels if fault.chunks - told[name]]:
            kept.append(fault._replace(channels=names))
        for name in names:
            told[name] |= fault.chunks
    return sorted(kept, key=lambda fault: -len(fault.chunks) * len(fault.channels))


def _two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def _khz(frequency_hz: float) -> str:
    return _two_digits(frequency_hz / 1e3)


def _duration(seconds: float) -> str:
    return f"{_two_digits(seconds)} s" if seconds >= 1 else f"{_two_digits(seconds * 1e3)} ms"


def _typical_frequency(modes: list[Mode]) -> str:
    """Return the frequency of some modes, or its range if they differ by over a quarter."""
    frequencies = [mode.frequency for mode in modes]
    if max(frequencies) > 1.25 * min(frequencies):
        return f"{_khz(min(frequencies))} to {_khz(max(frequencies))} kHz"
    return f"{_khz(median(frequencies))} kHz"


def _period(events: list[Event]) -> float | None:
    """Return the usual time between events in s, or None if they are few or irregular."""
    intervals = [later.time - earlier.time for earlier, later in pairwise(events)]
    if len(intervals) < 3:
        return None
    period_s = median(intervals)
    n_regular = sum(abs(each - period_s) <= PERIOD_TOLERANCE * period_s for each in intervals)
    return period_s if n_regular >= 0.8 * len(intervals) else None
