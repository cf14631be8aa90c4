"""Lists the peaks in one channel of a run's stored samples."""

from typing import TYPE_CHECKING

import numpy as np

from delta.errors import InputError
from delta.physics.pulses import find_pulses
from delta.results.arguments import Range, validate_channel, validate_ranges
from delta.results.samples.time_series import SignalSeries
from delta.results.snapshot import RunSnapshot

if TYPE_CHECKING:
    import xarray as xr


def find_channel_peaks(
    snapshot: RunSnapshot, channel: str | int | None, time_s: Range, min_height: float | None
) -> "xr.Dataset":
    """Return what `Run.peaks` does."""
    import xarray as xr

    names = snapshot.channels.names
    if channel is None and len(names) > 1:
        raise InputError(f"run {snapshot.run_id} has {len(names)} channels: name one")
    if min_height is not None and not (isinstance(min_height, float | int) and min_height > 0):
        raise InputError(f"min_height cannot be {min_height!r}: give a number above 0")
    row = 0 if channel is None else snapshot.channels.index(validate_channel("channel", channel))
    series = SignalSeries(snapshot, validate_ranges(time_s, None)[0], [names[row]], [])
    signal = series.load()[0].dropna("time")
    if not signal.size:
        raise InputError(f"channel {names[row]} is masked as bad then: choose another")
    time = signal["time"].to_numpy()
    breaks = np.flatnonzero(np.diff(time) > 1.5 * series.step_s) + 1
    parts = []
    for t, values in zip(np.split(time, breaks), np.split(signal.to_numpy(), breaks), strict=True):
        samples, onsets, heights = find_pulses(values, 1 / series.step_s, min_height)
        parts.append([t[0] + samples * series.step_s, t[0] + onsets * series.step_s, heights])
    units = {"time": "s", "onset": "s", "height": signal.attrs["units"]}
    columns = zip(units.items(), np.hstack(parts), strict=True)
    return xr.Dataset(
        {name: ("event", values, {"units": unit}) for (name, unit), values in columns},
        attrs={"channel": names[row], "run_id": snapshot.run_id},
    )
