"""Open a KSTAR ECEI file as an xarray object that reads only the samples that are selected."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import Selection
from delta.model.lazy_array import LazyArray
from delta.sources.base import reading, stream_dtype
from delta.sources.kstar.remarks import remark_on_lengths, remark_on_missing_channels
from delta.sources.kstar.source import open_ecei_file
from delta.sources.position_overrides import Positions, override_positions


class _VoltageArray(LazyArray):
    """The samples of an open file as (channel, time), converted to volts when they are read."""

    def __init__(
        self, path: Path, voltages: Sequence[h5py.Dataset], n_samples: int, volts_per_count: float
    ) -> None:
        self._path = path
        self._voltages = voltages
        self._volts_per_count = volts_per_count
        self.shape = (len(voltages), n_samples)
        self.dtype = np.dtype(float)

    def read(self, key: tuple[Any, ...]) -> NDArray[np.float64]:
        """Read the channels and the samples that `key` selects, in volts."""
        rows = np.arange(self.shape[0])[key[0]]
        samples = key[1]
        if isinstance(samples, slice):
            # A channel may be longer than the shot, so the slice must have an explicit end.
            span = slice(*samples.indices(self.shape[1]))
            in_span = slice(None)
            time_shape: tuple[int, ...] = (len(range(self.shape[1])[samples]),)
        else:
            # Scattered samples are picked from one read of the span that holds them all.
            first, last = (np.min(samples), np.max(samples)) if np.size(samples) else (0, -1)
            span = slice(first, last + 1)
            in_span = samples - first
            time_shape = np.shape(samples)
        volts = np.empty((np.size(rows), *time_shape))
        if volts.size:
            if not self._voltages[0].id.valid:
                raise InputError(f"{self._path} has been closed: open it again")
            with reading(str(self._path)):
                for i, row in enumerate(np.atleast_1d(rows)):
                    volts[i] = self._voltages[row][span][in_span]
        volts *= self._volts_per_count
        return volts.reshape(np.shape(rows) + time_shape)


def open_shot(
    path: str | os.PathLike[str],
    *,
    channels: Selection | None = None,
    positions: str | os.PathLike[str] | Positions | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """Open the raw voltages of a KSTAR ECEI file, without reading them yet.

    For dT/T with the bad channels masked, and for its spectra, store the shot as a run and use
    `Run.signal` or `Run.analyze`.

    Parameters
    ----------
    path : str or path-like
        An HDF5 file, in either of KSTAR's two layouts.
    channels : str, int or list, optional
        The channels to take: a name such as "1204", a rectangle such as "1203-1405", or a list of
        these. By default all are taken.
    positions : str, path-like or dict, optional
        Positions that replace those of the file: ``{channel: (R, z)}`` in m, or a text file with
        a name, R and z on each line. Other channels keep their positions.
    attributes : dict, optional
        Values for attributes that the file lacks, by KSTAR's names and in KSTAR's units. For
        example, "SampleRate" is in kHz.

    Returns
    -------
    xarray.DataArray
        The voltages in V, as a lazy (channel, time) array. No offset is subtracted. The coordinates
        are the `channel` names, `time` in s, and `R` and `z` in m. Its `attrs` have the file's
        attributes, the `device`, the sample rate `fs` in Hz, and the `shot` if it is known. Its
        `close` method, or a ``with`` block, closes the files.

    Raises
    ------
    InputError
        If the file is missing or cannot be read, or if it lacks one of the channels.

    Examples
    --------
    >>> with delta.open_shot("ECEI.022289.GT.h5", channels="1203-1304") as shot:
    ...     volts = shot.sel(channel="1204", time=slice(0.1, 0.2)).load()
    >>> shot.channel.values.tolist()
    ['1203', '1204', '1303', '1304']
    >>> volts.dims, volts.units, volts.fs
    (('time',), 'V', 500000.0)
    """
    file_path = Path(path).expanduser()
    if not file_path.is_file():
        raise InputError(f"{file_path}: no such file: check the path")
    with ExitStack() as resources, reading(str(file_path)):
        file = open_ecei_file(file_path, attributes or {}, resources)
        shot = file.shot(None)
        all_channels = override_positions(file.channels(shot), _positions_setting(positions))
        selection = channels.tolist() if isinstance(channels, np.ndarray) else channels
        selected = all_channels.subset(all_channels.select(selection, "channels"))
        voltages = file.voltages(selected.names)
        stream_dtype(*(voltage.dtype for voltage in voltages))  # This refuses all but real numbers.
        lengths = dict(zip(selected.names, map(len, voltages), strict=True))
        n_samples = min(lengths.values())
        remarks = remark_on_missing_channels(file_path.name, all_channels, selection)
        remarks += remark_on_lengths(file, lengths)
        times = [
            span.start_s + np.arange(span.n_samples) / file.fs for span in file.spans(n_samples)
        ]
        R, z = selected.positions
        attrs = {**file.attributes, "device": file.device, "fs": file.fs, "units": "V"}
        if remarks:
            attrs["remarks"] = "; ".join(remarks)
        if shot is not None:
            attrs["shot"] = shot
        volts = _VoltageArray(file_path, voltages, n_samples, file.volts_per_count)
        array = xr.DataArray(
            volts.to_variable(("channel", "time"), attrs),
            {
                "channel": selected.names,
                "time": ("time", np.concatenate(times), {"units": "s"}),
                "R": ("channel", R, {"units": "m"}),
                "z": ("channel", z, {"units": "m"}),
            },
            name="voltage",
        )
        array.set_close(resources.pop_all().close)
    return array


def _positions_setting(positions: Any) -> str | Positions | None:
    """Return the argument `positions` in the form that `source.positions` has in a config."""
    if positions is None:
        return None
    if isinstance(positions, str | os.PathLike):
        return str(Path(positions).expanduser())
    try:
        return {name: (float(R), float(z)) for name, (R, z) in positions.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError("positions cannot be that: give a file, or {channel: (R, z)}") from None
