"""The recording windows that /ECEI's TriggerTime describes, and the offset window among them."""

from collections.abc import Iterator

from delta.errors import InputError
from delta.timebase import Span, Timebase


def recording_spans(trigger: list[float], fs: float, n_samples: int) -> list[Span]:
    """`trigger` is (start, end), or triples of (start, pulse length, end).

    The samples on file decide where the recording ends.
    """
    if len(trigger) <= 2:
        return [Span(0, n_samples, trigger[0])]
    if len(trigger) % 3:
        raise InputError(
            f"TriggerTime {trigger} is neither (start, end) nor triples of "
            "(start, pulse length, end): restore it from the shot's log"
        )
    spans: list[Span] = []
    first = 0
    for start_s, length in _pulses(trigger, fs):
        spans.append(Span(first, min(length, n_samples - first), start_s))
        first += length
        if first >= n_samples:
            return spans
    if len(spans) == 1:  # without gaps, surplus samples have only one possible time
        return [Span(0, n_samples, spans[0].start_s)]
    raise InputError(
        f"TriggerTime {trigger} accounts for {first} of the {n_samples} samples: "
        "restore it from the shot's log"
    )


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
