"""Turn a run's modes and their tracks into labelled arrays."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from delta.model.channels import Channels
from delta.physics.modes import ModeList


def modes_dataset(
    found: ModeList, channels: Channels, numbers: Sequence[int] | None = None
) -> xr.Dataset:
    """Return the modes with these numbers, by default all, along the dimension `mode`."""
    numbers = range(len(found.modes)) if numbers is None else numbers
    modes = [found.modes[number] for number in numbers]

    def column(name: str, dtype: type, unit: str | None = None) -> xr.Variable:
        values: np.ndarray = np.array([getattr(mode, name) for mode in modes], dtype)
        return xr.Variable("mode", values, {"units": unit} if unit else {})

    units = {
        "frequency": "Hz",
        "lowest_hz": "Hz",
        "highest_hz": "Hz",
        "start": "s",
        "end": "s",
        "locked_at": "s",
        "amplitude": found.unit,
        "prominence": "dB",
    }
    if found.has_surfaces:
        units |= {"psi_n": "1", "q": "1", "m": "1", "m_error": "1", "inversion_R": "m"}
    if any(mode.n is not None for mode in found.modes):
        units["n"] = "1"
    R, z = channels.positions[:, [channels.names.index(mode.channel) for mode in modes]]
    return xr.Dataset(
        {
            **{name: column(name, float, unit) for name, unit in units.items()},
            "n_channels": column("n_channels", int),
            "label": column("label", str),
        },
        {
            "mode": np.array(numbers, int),
            "channel": column("channel", str),
            "clearest": column("clearest", str),
            "R": ("mode", R, {"units": "m"}),
            "z": ("mode", z, {"units": "m"}),
        },
        {"source": found.source},
    )


def track_dataset(found: ModeList, channels: Channels, number: int) -> xr.Dataset:
    """Return one mode's frequency and amplitude along the dimension `time`."""
    mode = found.modes[number]
    R, z = channels.positions[:, channels.names.index(mode.channel)]
    return xr.Dataset(
        {
            "frequency": ("time", mode.track.frequency, {"units": "Hz"}),
            "frequency_error": ("time", mode.track.frequency_error, {"units": "Hz"}),
            "amplitude": ("time", mode.track.amplitude, {"units": found.unit}),
        },
        {
            "time": ("time", mode.track.time, {"units": "s"}),
            "mode": number,
            "channel": mode.channel,
            "R": ((), R, {"units": "m"}),
            "z": ((), z, {"units": "m"}),
        },
        {"label": mode.label, "source": found.source},
    )
