"""The times of a recorded ECEI file's samples, from its attributes SampleRate and TriggerTime."""

from collections.abc import Iterator
from itertools import islice

from delta.errors import InputError
from delta.model.timebase import Span, Timebase
from delta.sources.conventions.time_axis import MAX_SPANS
from delta.sources.kstar.attributes import RATE_RANGE_HZ, Attributes

MAX_DURATION_S = 1e6


def sample_rate(attributes: Attributes) -> float:
    """Return the sample rate in Hz, from SampleRate in kHz.

    An implausible rate is refused, because one in the wrong unit would put every frequency out by a
    factor of a thousand.
    """
    fs = attributes.require_numbers("SampleRate")[0] * 1e3
    if not RATE_RANGE_HZ[0] <= fs < RATE_RANGE_HZ[1]:
        raise InputError(f"SampleRate gives {fs:g} Hz: give it in source.attributes, in kHz")
    return fs


def recording_spans(trigger: list[float], fs: float, n_samples: int) -> list[Span]:
    """Return the spans of time in which `n_samples` samples were recorded at the rate `fs`.

    `trigger` is TriggerTime in seconds: (start, end), or triples of (start, pulse length, end). The
    number of samples decides where the recording ends. A TriggerTime that cannot account for the
    samples raises InputError.
    """
    if max(map(abs, trigger)) > MAX_DURATION_S:
        raise _trigger_error(trigger, "is not in seconds")
    if len(trigger) == 2 and trigger[1] < trigger[0]:
        raise _trigger_error(trigger, "ends before it starts")
    if len(trigger) <= 2:
        return [Span(0, n_samples, trigger[0])]
    if len(trigger) % 3:
        raise _trigger_error(
            trigger, "is neither (start, end) nor triples of (start, pulse length, end)"
        )
    spans: list[Span] = []
    first = 0
    for start_s, length in _pulses(trigger, fs):
        if spans and start_s < spans[-1].end_s(fs) - 0.5 / fs:
            raise _trigger_error(trigger, "has windows that overlap or go back")
        if len(spans) == MAX_SPANS:
            raise _trigger_error(trigger, f"has over {MAX_SPANS} pulses")
        spans.append(Span(first, min(length, n_samples - first), start_s))
        first += length
        if first >= n_samples:
            return spans
    if len(spans) == 1:  # Without gaps, surplus samples have only one possible time.
        return [Span(0, n_samples, spans[0].start_s)]
    raise _trigger_error(trigger, f"accounts for {first} of the {n_samples} samples")


def planned_spans(trigger: list[float], fs: float) -> list[Span]:
    """Return the spans that TriggerTime plans, for a stream whose length is not known yet."""
    pulses = list(islice(_pulses(trigger, fs), MAX_SPANS + 1)) if _is_pulsed(trigger) else []
    duration_s = min(max(trigger[-1] - trigger[0], 0), MAX_DURATION_S)
    n_samples = sum(length for _, length in pulses) or round(duration_s * fs)
    return recording_spans(trigger, fs, n_samples if n_samples > 0 else round(MAX_DURATION_S * fs))


def planned_samples(trigger: list[float], fs: float) -> int | None:
    """Return the number of samples that TriggerTime plans, or None if it does not say."""
    if not trigger or not max(map(abs, trigger)) <= MAX_DURATION_S:
        return None
    if _is_pulsed(trigger):
        return sum(length for _, length in islice(_pulses(trigger, fs), MAX_SPANS)) or None
    return max(round((trigger[-1] - trigger[0]) * fs), 0) or None


def _is_pulsed(trigger: list[float]) -> bool:
    return len(trigger) % 3 == 0 and max(map(abs, trigger)) <= MAX_DURATION_S


def _trigger_error(trigger: list[float], why: str) -> InputError:
    return InputError(f"TriggerTime {trigger[:12]} {why}: restore it from the shot's log")


def _pulses(trigger: list[float], fs: float) -> Iterator[tuple[float, int]]:
    """Yield the start in seconds and the number of samples of each recording window.

    Recording is on for one pulse length and off for the next, until the end.
    """
    for i in range(0, len(trigger), 3):
        start_s, pulse_s, end_s = trigger[i : i + 3]
        pulse = round(pulse_s * fs)
        total = round((end_s - start_s) * fs)
        if pulse > 0:
            for offset in range(0, total, 2 * pulse):
                yield start_s + offset / fs, min(pulse, total - offset)


def default_offset_window(timebase: Timebase) -> tuple[float, float]:
    """Return 10 ms without plasma, as a start and an end in seconds.

    They lie just after the start if the recording begins before time zero, and else at its end.
    """
    start_s = timebase.spans[0].start_s
    if start_s < 0:
        return start_s + 1e-3, start_s + 11e-3
    end_s = timebase.spans[-1].end_s(timebase.fs)
    return end_s - 10e-3, end_s
