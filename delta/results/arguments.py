"""Check the arguments of Python calls by the same rules as the values in a config file."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import asdict
from numpy.typing import ArrayLike

from delta.config.analyses import AnalysisSettings
from delta.config.section import Interval, Section, require_rising
from delta.config.settings import StftSettings
from delta.config.steps import StepSettings
from delta.config.validation import convert
from delta.errors import InputError

T = TypeVar("T")
# A range (from, to) of times or of frequencies. None means all.
Range = tuple[float, float] | None
# One time window (from, to), or a list or an (n, 2) array of them. None means the whole run.
Windows = ArrayLike | None
# Preprocessing steps, written as in a config. None means those of the run.
Steps = Sequence[Mapping[str, Any]] | None
# Changes to a run's STFT settings, such as {"nfft": 128}.
StftChanges = Mapping[str, Any] | None


def validate_arguments(settings: type[T], **arguments: object) -> T:
    """Return the arguments as an instance of a settings class, or raise InputError."""
    return convert(_to_builtins(arguments), settings)


class _Windows(Section, frozen=True):
    """The argument `time_s`, as a list of windows."""

    time_s: list[Interval]

    def __post_init__(self) -> None:
        if not self.time_s:
            raise ValueError("time_s is an empty list: give at least one (from, to), in s")
        for window in self.time_s:
            require_rising("time_s", window)


class _Settings(Section, frozen=True):
    """The arguments that replace a run's own settings for one question."""

    stft: StftSettings = StftSettings()
    preprocess: list[StepSettings] = []  # noqa: RUF012  (msgspec copies an empty default.)


def validate_selection(time_s: Range, band_hz: Range, **channels: object) -> AnalysisSettings:
    """Check a user's times, band and channels by the rules for an analysis in a config."""
    return validate_arguments(
        AnalysisSettings, kind="cross_spectrum", time_s=time_s, band_hz=band_hz, **channels
    )


def validate_channel(key: str, channel: object) -> str | int:
    """Return the argument `key` as the name or number of one channel, or raise InputError."""
    value = _to_builtins(channel)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{key} cannot be {value!r}: name one channel first, and then the window")
    return value


def validate_ranges(time_s: Range, band_hz: Range) -> tuple[Range, Range]:
    """Check a user's time window and band, and return them as tuples of floats."""
    selection = validate_selection(time_s, band_hz)
    return selection.time_s, selection.band_hz


def validate_windows(time_s: Windows) -> list[Interval] | None:
    """Return one window or several as a list of (from, to), or raise InputError. None stays."""
    if time_s is None:
        return None
    value = _to_builtins(time_s)
    if isinstance(value, list) and all(isinstance(item, list) for item in value):
        return validate_arguments(_Windows, time_s=value).time_s
    window = validate_arguments(AnalysisSettings, kind="signal", time_s=value).time_s
    assert window is not None
    return [window]


def validate_stft(changes: StftChanges, stft: StftSettings) -> StftSettings:
    """Return a run's STFT settings with a user's changes, or raise InputError."""
    if changes is None:
        return stft
    merged = {**asdict(stft), **changes} if isinstance(changes, Mapping) else changes
    return validate_arguments(_Settings, stft=merged).stft


def validate_preprocess(steps: Steps, own: list[StepSettings]) -> list[StepSettings]:
    """Return a user's preprocessing steps, or the run's `own` if they are None."""
    return own if steps is None else validate_arguments(_Settings, preprocess=steps).preprocess


def _to_builtins(value: object) -> object:
    """Turn NumPy values, slices, tuples, ranges and zips into the lists and numbers of JSON."""
    if isinstance(value, slice):
        value = [value.start, value.stop]
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | zip):
        return [_to_builtins(item) for item in value]
    return value
