"""The recording windows that /ECEI's TriggerTime describes, and the offset window among them."""

from collections.abc import Iterator
from itertools import islice

from delta.errors import InputError
from delta.model.timebase import Span, Timebase
from delta.sources.files.time_axis import MAX_SPANS
from delta.sources.kstar.attributes import RATES_HZ, Attributes

LONGEST_S = 1e6


def sample_rate(attributes: Attributes) -> float:
    """A rate in the wrong unit would put every frequency out by a thousand."""
    fs = attributes.required("SampleRate")[0] * 1e3
    if not RATES_HZ[0] <= fs < RATES_HZ[1]:
        raise InputError(f"SampleRate gives {fs:g} Hz: give it in source.attributes, in kHz")
    return fs


def recording_spans(trigger: list[float], fs: float, n_samples: int) -> list[Span]:
    """`trigger` is (start, end), or triples of (start, pulse length, end).

    The samples on file decide where the recording ends.
    """
    if max(map(abs, trigger)) > LONGEST_S:
        raise _unusable(trigger, "is not in seconds")
    if len(trigger) == 2 and trigger[1] < trigger[0]:
        raise _unusable(trigger, "ends before it starts")
    if len(trigger) <= 2:
        return [Span(0, n_samples, trigger[0])]
    if len(trigger) % 3:
        raise _unusable(
            trigger, "is neither (start, end) nor triples of (start, pulse length, end)"
        )
    spans: list[Span] = []
    first = 0
    for start_s, length in _pulses(trigger, fs):
        if spans and start_s < spans[-1].end_s(fs) - 0.5 / fs:
            raise _unusable(trigger, "has windows that overlap or go back")
        if len(spans) == MAX_SPANS:
            raise _unusable(trigger, f"has over {MAX_SPANS} pulses")
        spans.append(Span(first, min(length, n_samples - first), start_s))
        first += length
        if first >= n_samples:
            return spans
    if len(spans) == 1:  # without gaps, surplus samples have only one possible time
        return [Span(0, n_samples, spans[0].start_s)]
    raise _unusable(trigger, f"accounts for {first} of the {n_samples} samples")


def planned_spans(trigger: list[float], fs: float) -> list[Span]:
    """For a stream whose length is not known yet."""
    pulses = list(islice(_pulses(trigger, fs), MAX_SPANS + 1)) if _is_pulsed(trigger) else []
    n_samples = sum(length for _, length in pulses) or round(
        min(max(trigger[-1] - trigger[0], 0), LONGEST_S) * fs
    )
    return recording_spans(trigger, fs, n_samples if n_samples > 0 else round(LONGEST_S * fs))


def _is_pulsed(trigger: list[float]) -> bool:
    return len(trigger) % 3 == 0 and max(map(abs, trigger)) <= LONGEST_S


def _unusable(trigger: list[float], why: str) -> InputError:
    return InputError(f"TriggerTime {trigger[:12]} {why}: restore it from the shot's log")


def _pulses(trigger: list[float], fs: float) -> Iterator[tuple[float, int]]:
    """Recording is on for one pulse length and off for the next, until the end."""
    for i in range(0, len(trigger), 3):
        start_s, pulse_s, end_s = trigger[i : i + 3]
        pulse, total = round(pulse_s * fs), round((end_s - start_s) * fs)
        for offset in range(0, total, 2 * pulse) if pulse > 0 else ():
            yield start_s + offset / fs, min(pulse, total - offset)


def default_offset_window(timebase: Timebase) -> tuple[float, float]:
    """A time without plasma: just after an early start, or else the very end."""
    start_s = timebase.spans[0].start_s
    if start_s < 0:
        return start_s + 1e-3, start_s + 11e-3
    end_s = timebase.spans[-1].end_s(timebase.fs)
    return end_s - 10e-3, end_s
