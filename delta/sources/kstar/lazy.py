"""`delta.open_shot`: a KSTAR file as an array that is read only where it is asked to."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from delta.errors import InputError
from delta.model.channels import Selection
from delta.sources.base import reading, stream_dtype
from delta.sources.kstar.source import open_ecei_file
from delta.sources.position_overrides import Positions, override_positions


class _Volts(BackendArray):
    def __init__(
        self, path: Path, voltages: Sequence[h5py.Dataset], n_samples: int, volts_per_count: float
    ) -> None:
        self._path, self._voltages, self._volts_per_count = path, voltages, volts_per_count
        self.shape, self.dtype = (len(voltages), n_samples), np.dtype(float)

    def __deepcopy__(self, _memo: object) -> "_Volts":
        return self  # it never changes, and open files cannot be copied

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        outer = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, outer, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[np.float64]:
        rows, when = np.arange(self.shape[0])[key[0]], key[1]
        if isinstance(when, slice):  # a channel may be longer than the shot
            span, within = slice(*when.indices(self.shape[1])), slice(None)
            shape: tuple[int, ...] = (len(range(self.shape[1])[when]),)
        else:
            first, last = (np.min(when), np.max(when)) if np.size(when) else (0, -1)
            span, within, shape = slice(first, last + 1), when - first, np.shape(when)
        volts = np.empty((np.size(rows), *shape))
        if volts.size and not self._voltages[0].id.valid:
            raise InputError(f"{self._path} has been closed: open it again")
        with reading(str(self._path)):
            for i, row in enumerate(np.atleast_1d(rows) if volts.size else ()):
                volts[i] = self._voltages[row][span][within]
        volts *= self._volts_per_count
        return volts.reshape(np.shape(rows) + shape)


def open_shot(
    path: str | os.PathLike[str],
    *,
    channels: Selection | None = None,
    positions: str | os.PathLike[str] | Positions | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """A KSTAR ECEI file of either layout, as a lazy (channel, time) array in volts.

    `channels`, `positions` and `attributes` are as in a config's `source`. The coordinates `R` and
    `z` are in m. Its `close` method, or a `with` block, closes the files.
    """
    where = Path(path).expanduser()
    if not where.is_file():
        raise InputError(f"{where}: no such file: check the path")
    with ExitStack() as resources, reading(str(where)):
        file = open_ecei_file(where, attributes or {}, resources)
        shot = file.shot(None)
        known = override_positions(file.channels(shot), _as_setting(positions))
        chosen = channels.tolist() if isinstance(channels, np.ndarray) else channels
        known = known.subset(known.select(chosen, "channels"))
        voltages = file.voltages(known.names)
        stream_dtype(*(voltage.dtype for voltage in voltages))  # which refuses all but numbers
        n_samples = file.common_length(known.names, voltages)
        times = [
            span.start_s + np.arange(span.n_samples) / file.fs for span in file.spans(n_samples)
        ]
        R, z = known.positions
        about = {**file.attributes, "device": file.device, "fs": file.fs, "units": "V"}
        lazy: Any = indexing.LazilyIndexedArray(
            _Volts(where, voltages, n_samples, file.volts_per_count)
        )
        array = xr.DataArray(
            xr.Variable(
                ("channel", "time"),
                indexing.CopyOnWriteArray(lazy),
                about | ({} if shot is None else {"shot": shot}),
            ),
            {
                "channel": known.names,
                "time": ("time", np.concatenate(times), {"units": "s"}),
                "R": ("channel", R, {"units": "m"}),
                "z": ("channel", z, {"units": "m"}),
            },
            name="voltage",
        )
        array.set_close(resources.pop_all().close)
    return array


def _as_setting(positions: Any) -> str | Positions | None:
    if positions is None or isinstance(positions, str | os.PathLike):
        return None if positions is None else str(Path(positions).expanduser())
    try:
        return {name: (float(R), float(z)) for name, (R, z) in positions.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError("positions cannot be that: give a file, or {channel: (R, z)}") from None
