"""A signal from outside a run, such as a coil's, as the reference of that run's averages."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from delta.config.section import Interval
from delta.errors import InputError
from delta.model.timebase import Span, Timebase
from delta.results.user_warnings import warn_user
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.roles import mentions_time
from delta.sources.conventions.time_axis import fit_with_pauses
from delta.sources.conventions.units import TIME_UNITS, stated_unit
from delta.spectral.resampling import PASSED_SHARE, reach, resample
from delta.spectral.signal import Floats

if TYPE_CHECKING:
    import xarray as xr

HOW = "give one real signal along time, such as other_run.signal(time_s, channels=NAME)"


def is_signal(ref: Any) -> bool:
    """Return whether a user's `ref` is a signal, and not the names of channels."""
    dims = getattr(ref, "dims", ())
    return bool(dims) and (ref.dtype.kind in "fc" or any(map(mentions_time, map(str, dims))))


@dataclass(frozen=True, eq=False)
class ReferenceSignal:
    """One signal at its own rate, which is read only where it is needed.

    Attributes
    ----------
    name, unit
        What results call it, and its unit.
    timebase
        Its rate, and its stretches without a gap.
    """

    name: str
    unit: str
    timebase: Timebase
    _values: "xr.Variable"

    @classmethod
    def of(cls, signal: "xr.DataArray") -> Self:
        """Return a DataArray along time as a reference, or raise InputError."""
        signal = signal.squeeze()
        if signal.ndim != 1 or signal.dtype.kind not in "iuf":
            raise InputError(f"ref is {signal.dtype} along {dict(signal.sizes)}: {HOW}")
        (dim,) = signal.dims
        if dim not in signal.coords or signal[dim].dtype.kind not in "iuf":
            raise InputError(f"ref has no coordinate {dim} with its times in s: {HOW}")
        label = stated_unit(str(dim), signal[dim].attrs, TIME_UNITS)
        unit = Hints(prefix="").unit("time_unit", f"ref's {dim}", label, TIME_UNITS, [])
        per_second = unit.per_si if unit else 1.0
        fs, spans = fit_with_pauses(signal[dim].to_numpy(), None, f"ref's {dim}", per_second)
        name = signal["channel"].item() if "channel" in signal.coords else signal.name or "ref"
        timebase = Timebase(fs, signal.size, spans)
        return cls(str(name), signal.attrs.get("units", "a.u."), timebase, signal.variable)

    def highest_hz(self, fs: float) -> float:
        """Return the highest frequency that is left of it at the rate `fs`."""
        own = self.timebase.fs
        return own / 2 if own <= fs * (1 + 1e-9) else (1 + PASSED_SHARE) / 4 * fs

    def shared_windows(
        self, windows_s: Sequence[Interval] | None, other: Timebase
    ) -> list[Interval]:
        """Return the parts of a run's windows that this signal covers, or raise InputError."""
        fs = self.timebase.fs
        # A window's first sample may come before ours by up to one step of the slower clock.
        slack_s = 1 / min(fs, other.fs)
        asked = np.clip(windows_s or [other.extent_s], *other.extent_s)
        covered = [(s.start_s - slack_s, s.end_s(fs) + slack_s) for s in self.timebase.spans]
        parts = [(max(a, c), min(b, d)) for a, b in asked.tolist() for c, d in covered]
        parts = [(from_s, to_s) for from_s, to_s in parts if to_s - from_s > 2 * slack_s]
        start_s, end_s = self.timebase.extent_s
        ours = f"the reference {self.name} runs from {start_s:g} to {end_s:g} s"
        if not parts:
            from_s, to_s = np.min(windows_s or other.extent_s), np.max(windows_s or other.extent_s)
            raise InputError(
                f"{ours}, and does not overlap in time with the run's samples from {from_s:g} to "
                f"{to_s:g} s: choose a window that both have, and check the unit of its time"
            )
        if windows_s and np.diff(parts).sum() < np.diff(asked).sum() - slack_s:
            warn_user(f"{ours}, so the rest of time_s is left out")
        return parts

    def at(self, times_s: Floats, fs: float) -> Floats:
        """Return the signal at times that lie `1 / fs` apart, or NaN if it has a NaN there."""
        own_fs = self.timebase.fs
        middle_s = times_s[len(times_s) // 2]

        def distance(span: Span) -> float:
            return float(max(span.start_s - middle_s, middle_s - span.end_s(own_fs)))

        span = min(self.timebase.spans, key=distance)
        positions = (times_s - span.start_s) * own_fs
        margin = reach(own_fs, fs)
        first = max(floor(positions[0]) - margin, 0)
        stop = min(ceil(positions[-1]) + margin + 1, span.n_samples)
        values = self._values[span.first_sample + first : span.first_sample + stop].to_numpy()
        if not (len(values) > 1 and np.isfinite(values).all()):
            return np.full(len(times_s), np.nan)
        return resample(values.astype(float), own_fs, positions - first, fs)
