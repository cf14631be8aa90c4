"""Opens a KSTAR ECEI file's voltages as a labelled array, without measuring its offsets."""

from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.timebase import Span, Timebase
from delta.runtime.hdf5 import H5PY_ERRORS, read_hdf5
from delta.sources.base import reading, stream_dtype
from delta.sources.kstar.exported import TIME
from delta.sources.kstar.recorded import GROUP
from delta.sources.kstar.remarks import remark_on_lengths, remark_on_missing_channels
from delta.sources.kstar.source import open_ecei_file, require_rate
from delta.sources.lazy_samples import LazySamples
from delta.sources.position_overrides import override_positions


def is_ecei_file(path: Path) -> bool:
    """Return whether a file has one of KSTAR's two layouts."""
    try:
        with read_hdf5(path, lock=False) as file:
            group = file.get(GROUP)
            if isinstance(group, h5py.Group):
                return not len(group) or any(name.startswith("ECEI_") for name in group)
            return TIME in file and any(name.startswith("ECEI_") for name in file)
    except H5PY_ERRORS:
        return False


def open_voltages(settings: SourceSettings, given_shot: int | None) -> xr.DataArray:
    """Return the raw voltages of the file that these settings name, as `delta.open_shot` does."""
    path = Path(settings.path)
    if not path.is_file():
        raise InputError(f"{path}: no such file: check the path")
    with ExitStack() as resources, reading(str(path)):
        file = open_ecei_file(path, settings.attributes, resources)
        require_rate(file.fs, settings)
        shot = file.shot(given_shot)
        all_channels = override_positions(file.channels(shot), settings.positions)
        selected = all_channels.subset(all_channels.select(settings.channels, "channels"))
        voltages = file.voltages(selected.names)
        stream_dtype(*(voltage.dtype for voltage in voltages))  # This refuses all but real numbers.
        lengths = dict(zip(selected.names, map(len, voltages), strict=True))
        remarks = remark_on_missing_channels(path.name, all_channels, settings.channels)
        remarks += remark_on_lengths(file, lengths)
        timebase = Timebase(file.fs, settings.chunk_size, file.spans(min(lengths.values())))
        timebase = timebase.between(settings.time_s, "time_s").first_chunks(settings.max_chunks)

        def read_rows(rows: Indices, span: Span) -> NDArray[np.float64]:
            volts = np.empty((len(rows), span.n_samples))
            with reading(str(path)):
                for out, row in zip(volts, rows, strict=True):
                    out[...] = voltages[row][span.first_sample : span.first_sample + span.n_samples]
            volts *= file.volts_per_count
            return volts

        attrs = {**file.attributes, "device": file.device, "units": "V"}
        attrs |= {} if shot is None else {"shot": shot}
        close = resources.pop_all().close
    samples = LazySamples(str(path), selected, timebase, np.dtype(float), read_rows, close)
    return samples.labelled("voltage", attrs, remarks)
