"""Decides a record's sample rate and start, from its time axis, its attributes and the user."""

import re
from dataclasses import dataclass
from math import isclose, isfinite
from typing import NamedTuple

from delta.errors import InputError
from delta.model.formatting import format_rate
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.roles import Role, is_own_name
from delta.sources.conventions.time_axis import fit_rate_and_start
from delta.sources.conventions.units import RATE_UNITS, TIME_UNITS, Unit, as_text, find_unit
from delta.sources.conventions.variables import Scope, Variable
from delta.sources.conventions.vectors import TimeVector, numbers_of

RATE_TOLERANCE = 1e-4
# Up to this rate, times without a unit may well be milliseconds: few digitisers exceed 20 MHz.
MAX_DOUBTFUL_HZ = 2e4
# They are refused if, as seconds, they would also outlast nearly any discharge, or be this slow.
MAX_PLAUSIBLE_S = 1000.0
MIN_PLAUSIBLE_HZ = 10.0
# Seconds since 1970 lie in this range. A time since a date is a wall clock's from the second on.
UNIX_TIMES = (1e9, 4e9)
MIN_WALL_CLOCK_S = 1e5
SMALL_UNITS = [TIME_UNITS[symbol] for symbol in ("ms", "us", "ns")]
LARGE_RATES = [RATE_UNITS[symbol] for symbol in ("khz", "mhz", "ghz")]
INDEX_UNITS = ("", "1", "sample", "samples", "index", "frame", "frames", "count")

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\d\s.,:-]\S*)?")


@dataclass(frozen=True)
class Clock:
    """When a record's samples were taken.

    Attributes
    ----------
    fs
        The sample rate in Hz.
    start_s
        The time of the first sample.
    unit
        The unit in which the file's times were read, in words. It is empty if there are none.
    remarks
        What a user should check, as sentences.
    """

    fs: float
    start_s: float = 0.0
    unit: str = ""
    remarks: tuple[str, ...] = ()


class StatedRate(NamedTuple):
    """A rate that a file gives as one number, or as the interval between samples."""

    name: str
    hz: float
    has_unit: bool
    is_interval: bool = False


class ClockFinder:
    """Finds the clocks of a file's arrays. A time axis that several share is examined once."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._key = hints.prefix
        self._fitted: dict[tuple[Variable, str, StatedRate | None], Clock | None] = {}

    def find(self, scope: Scope, time: Variable | None) -> Clock:
        """Return the clock of the samples in `scope`, whose times are `time` if they have any."""
        hints = self._hints
        if hints.time is False and hints.fs:
            return Clock(hints.fs)
        remarks: list[str] = []
        stated = self._stated_rate(scope, remarks)
        if time:
            key = time, scope.unit_of(time, "time"), stated
            if key not in self._fitted:
                self._fitted[key] = self._from_axis(*key)
            if clock := self._fitted[key]:
                return clock
        fs = self._without_axis(stated, remarks)
        start_s = 0.0 if hints.time is False else self._stated_start(scope, remarks)
        return Clock(fs, start_s, "", tuple(remarks))

    def _without_axis(self, stated: StatedRate | None, remarks: list[str]) -> float:
        """Return the stated rate or the user's, which must agree if there are both."""
        given = self._hints.fs
        key = self._key
        if stated is None:
            if given is None:
                raise InputError(
                    f"it gives no sample rate: set {key}fs, or name its time axis in {key}time"
                )
            return given
        if given is None:
            is_sure = stated.has_unit or is_own_name(stated.name, "rate")
            if not is_sure and stated.hz <= MAX_DOUBTFUL_HZ:
                remarks.append(
                    f"{stated.name} has no unit, and is taken to mean {format_rate(stated.hz)}: "
                    f"confirm that with {key}fs"
                )
        elif not isclose(given, stated.hz, rel_tol=RATE_TOLERANCE):
            override = f"set {key}time to false, so that {key}fs stands"
            remedy = f"correct {key}fs, which is in Hz, or {override}"
            if not stated.has_unit and (unit := unit_for_ratio(given / stated.hz)):
                rate_unit = LARGE_RATES[SMALL_UNITS.index(unit)].symbol
                remedy = (
                    f"{stated.name} is probably in {unit.symbol}, so set {key}time_unit to that"
                    if stated.is_interval
                    else f"{stated.name} is probably in {rate_unit}, so {override}"
                )
            raise InputError(f"its sample rate is {stated.hz:g} Hz, not {given:g}: {remedy}")
        return stated.hz

    def _from_axis(self, time: Variable, label: str, stated: StatedRate | None) -> Clock | None:
        """Return the clock of a time axis with the unit `label`, or None if it only counts."""
        hints = self._hints
        vector = TimeVector(time)
        label = vector.unit or label
        if label.lower() in INDEX_UNITS and not hints.time_unit:
            if (label and label != "1") or ((stated or hints.fs) and vector.counts_samples):
                return None
            label = ""
        remarks: list[str] = []
        unit = hints.unit("time_unit", time.name, label, TIME_UNITS, remarks)
        if vector.unit:
            unit, remarks = TIME_UNITS[vector.unit], []
        fs, start_s, is_confirmed = self._fit(time.name, vector, unit, stated, remarks)
        if hints.fs and not isclose(hints.fs, fs, rel_tol=RATE_TOLERANCE):
            raise self._disagreement(
                time.name, fs, unit, StatedRate(f"{self._key}fs", hints.fs, True)
            )
        if not (unit or is_confirmed or hints.fs):
            remarks += doubt_seconds(time.name, fs, start_s, time.size, self._key)
        words = unit.symbol if unit else "s" if is_confirmed or hints.fs else "s (assumed)"
        if vector.is_date or (" since " in label and abs(start_s) > MIN_WALL_CLOCK_S):
            start_s, words = 0.0, f"{words}, counted from the first sample"
        return Clock(fs, start_s, words, tuple(remarks))

    def _fit(
        self,
        name: str,
        vector: TimeVector,
        unit: Unit | None,
        stated: StatedRate | None,
        remarks: list[str],
    ) -> tuple[float, float, bool]:
        """Return an axis's rate and start, and whether a rate from elsewhere has confirmed them."""
        per_second = unit.per_si if unit else 1.0
        is_firm = stated and is_own_name(stated.name, "rate")
        expected = [stated.hz] if stated and is_firm else [self._hints.fs, stated and stated.hz]
        for hz in filter(None, expected):
            try:
                return *fit_rate_and_start(vector, hz, name, per_second), True
            except InputError:
                continue  # The axis's own rate makes a better message.
        try:
            fs, start_s = fit_rate_and_start(vector, None, name, per_second)
        except InputError as error:
            raise InputError(
                f"{error}. {self._key}fs gives the rate, and {self._key}time: false ignores {name}"
            ) from None
        if stated and not isclose(stated.hz, fs, rel_tol=RATE_TOLERANCE):
            is_in_other_unit = unit_for_ratio(stated.hz / fs) or unit_for_ratio(fs / stated.hz)
            is_settled = unit or isclose(self._hints.fs or 0, fs, rel_tol=RATE_TOLERANCE)
            if is_in_other_unit and is_settled and not stated.has_unit:
                return fs, start_s, True
            if is_firm or (is_in_other_unit and not is_settled):
                raise self._disagreement(name, fs, unit, stated)
            remarks.append(
                f"{stated.name} means {format_rate(stated.hz)}, but {name} runs at "
                f"{format_rate(fs)}, which stands"
            )
        return fs, start_s, False

    def _disagreement(
        self, name: str, fs: float, unit: Unit | None, other: StatedRate
    ) -> InputError:
        """Return the error for a time axis that runs at `fs`, against another word on the rate."""
        key = self._key
        cause = f"{name} runs at {fs:g} Hz, not {other.hz:g} as {other.name} says"
        if likely := unit_for_ratio(other.hz / fs * (unit.per_si if unit else 1)):
            read_as = f"read in {unit.symbol if unit else 'seconds'}"
            return InputError(
                f"{read_as}, {cause}: it is probably in {likely.symbol}, so set {key}time_unit to "
                f"{likely.symbol}"
            )
        if (likely := unit_for_ratio(fs / other.hz)) and not other.has_unit:
            symbol = LARGE_RATES[SMALL_UNITS.index(likely)].symbol
            return InputError(
                f"{cause}: if {other.name} is in {likely.symbol if other.is_interval else symbol} "
                f"and {name} in seconds, set {key}fs to {fs:g}"
            )
        return InputError(
            f"{cause}: correct {other.name}, in Hz, or the unit in {key}time_unit. With "
            f"{key}time: false, {key}fs stands"
        )

    def _stated_rate(self, scope: Scope, remarks: list[str]) -> StatedRate | None:
        """Return the rate that the file states: its `fs`, or else the nearest of another name."""
        rates = [(distance, "rate", each) for distance, each in scope.with_role("rate")]
        rates += [(distance, "interval", each) for distance, each in scope.with_role("interval")]
        rates.sort(key=lambda entry: (not is_own_name(entry[2].name, "rate"), entry[0]))
        for distance, role, variable in rates:
            value, label = _quantity(scope, variable, "rate" if role == "rate" else "interval")
            if not (value > 0 and isfinite(value)):
                if is_own_name(variable.name, "rate") and (distance <= 1 or variable.size == 1):
                    raise InputError("fs is not one positive number: store the sample rate in Hz")
                continue
            if role == "interval":
                unit = self._unit_of_number(variable.name, label, remarks)
                hz = float(f"{(unit.per_si if unit else 1) / value:.12g}")
                return StatedRate(variable.name, hz, bool(unit), True)
            if label and not find_unit(label, RATE_UNITS):
                raise InputError(
                    f"{variable.name} is in {label!r}, which is not a known unit: give "
                    f"{self._key}fs, and set {self._key}time to false"
                )
            unit = find_unit(label, RATE_UNITS)
            hz = value * round(1 / unit.per_si) if unit else value
            return StatedRate(variable.name, hz, bool(unit))
        return None

    def _stated_start(self, scope: Scope, remarks: list[str]) -> float:
        """Return the time that the file states for its first sample, or else 0."""
        for _, variable in scope.with_role("start"):
            value, label = _quantity(scope, variable, "start")
            if not abs(value) < UNIX_TIMES[0]:  # This is a date.
                continue
            unit = self._unit_of_number(variable.name, label, remarks)
            if unit or abs(value) < MAX_PLAUSIBLE_S:
                return value / (unit.per_si if unit else 1)
            remarks.append(
                f"{variable.name} is {value:g} without a unit, so times count from the first "
                f"sample: set {self._key}time_unit to use it"
            )
        return 0.0

    def _unit_of_number(self, name: str, label: str, remarks: list[str]) -> Unit | None:
        """Return the unit of one time. Its own label stands, as `time_unit` may be the axis's."""
        own = find_unit(label, TIME_UNITS)
        return own or self._hints.unit("time_unit", name, label, TIME_UNITS, remarks)


def doubt_seconds(name: str, fs: float, start_s: float, n_samples: int, prefix: str) -> list[str]:
    """Refuse times that are implausible as seconds, and return a remark on doubtful ones."""
    if fs > MAX_DOUBTFUL_HZ or UNIX_TIMES[0] < start_s < UNIX_TIMES[1]:
        return []
    end_s = start_s + n_samples / fs
    likely = next((u for u in SMALL_UNITS if fs * u.per_si > MAX_DOUBTFUL_HZ), SMALL_UNITS[-1])
    others = SMALL_UNITS[: SMALL_UNITS.index(likely) + 1][-2:]
    readings = ", and ".join(f"in {u.symbol} at {format_rate(fs * u.per_si)}" for u in others)
    text = (
        f"{name} has no unit. In seconds it runs from {start_s:g} to {end_s:g} s at "
        f"{format_rate(fs)}, and {readings}: set {prefix}time_unit to "
        f"{', '.join(u.symbol for u in others)} or s"
    )
    if max(abs(start_s), abs(end_s)) >= MAX_PLAUSIBLE_S or fs <= MIN_PLAUSIBLE_HZ:
        raise InputError(text)
    return [f"{text}. It is read in seconds"]


def unit_for_ratio(ratio: float) -> Unit | None:
    """Return the unit of which `ratio` make a second, if there is one."""
    return next((unit for unit in SMALL_UNITS if isclose(ratio, unit.per_si, rel_tol=0.01)), None)


def _quantity(scope: Scope, variable: Variable, role: Role) -> tuple[float, str]:
    """Return a variable's one number, or else NaN, and its unit. It may be text, as "2 MHz"."""
    label = scope.unit_of(variable, role)
    if variable.is_numeric and 0 < variable.size <= 4096:
        values = numbers_of(variable).ravel()
        if variable.values.dtype.itemsize == 4 and role != "rate":  # 1e-6 is not 9.99999997e-7.
            values = values.astype("f4").astype(str).astype(float)
        return float(values[0]) if (values == values[0]).all() else float("nan"), label
    if variable.size == 1 and (match := _QUANTITY.fullmatch(as_text(variable.load()))):
        return float(match[1]), match[2] or label
    return float("nan"), label
