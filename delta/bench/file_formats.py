"""Writes the same samples in each file format, and reads them back with that format's library."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.runtime.hdf5 import read_hdf5

Samples = NDArray[np.float32]


class Example(NamedTuple):
    """How to write a record in one format, and how a user would read it without Delta.

    Attributes
    ----------
    suffix
        The ending of the file's name.
    write
        Writes (channel, time) samples and their times in s to a path.
    read
        Loads all that `write` has written.
    """

    suffix: str
    write: Callable[[Path, Samples, NDArray[np.float64]], object]
    read: Callable[[Path], object]


def _write_hdf5(path: Path, samples: Samples, time: Any, *, by_channel: bool = False) -> None:
    import h5py

    rows = {str(row): values for row, values in enumerate(samples)}
    with h5py.File(path, "w", locking=False) as file:
        file.update({**(rows if by_channel else {"data": samples}), "time": time})


def _read_hdf5(path: Path) -> object:
    with read_hdf5(path) as file:
        return [dataset[...] for dataset in file.values()]


def _write_matlab_73(path: Path, samples: Samples, time: Any) -> None:
    import h5py

    with h5py.File(path, "w", userblock_size=512, locking=False) as file:
        file.update({"data": samples.T, "time": time[:, None]})
    with path.open("r+b") as header:
        header.write(b"MATLAB 7.3 MAT-file")


def _write_matlab_5(path: Path, samples: Samples, time: Any) -> None:
    from scipy.io import savemat

    savemat(path, {"data": samples, "time": time})


def _read_matlab_5(path: Path) -> object:
    from scipy.io import loadmat

    return loadmat(path)


def _write_xarray(path: Path, samples: Samples, time: Any, engine: str) -> None:
    import xarray as xr

    dataset: Any = xr.Dataset({"data": (("channel", "time"), samples)}, {"time": time})
    if engine == "zarr":
        dataset.to_zarr(path, consolidated=False)
    else:
        dataset.to_netcdf(path, engine=engine)


def _read_xarray(path: Path, engine: str) -> object:
    import xarray as xr

    options = {"consolidated": False} if engine == "zarr" else {}
    return xr.load_dataset(path, engine=engine, **options)


def _write_idl(path: Path, samples: Samples, time: Any) -> None:
    """Write a save file by hand, since no library for Python does."""

    def words(*values: int) -> bytes:
        return np.array(values, ">u4").tobytes()

    with path.open("wb") as file:
        file.write(b"SR\0\4")
        for name, values, type_code in ((b"DATA", samples, 4), (b"TIME", time, 5)):
            lengths = [*values.shape[::-1], *[1] * 8][:8]
            head = words(4) + name + words(type_code, 4, 8, values.itemsize, values.nbytes)
            head += words(values.size, values.ndim, 0, 0, 8, *lengths, 7)
            file.write(words(2, file.tell() + 16 + len(head) + values.nbytes, 0, 0) + head)
            file.write(values.astype(values.dtype.newbyteorder(">")).data)
        file.write(words(6, 0, 0, 0))


def _read_idl(path: Path) -> object:
    from scipy.io import readsav

    return readsav(str(path))


def _write_tdms(path: Path, samples: Samples, time: Any) -> None:
    from nptdms import ChannelObject, TdmsWriter

    timing = {"wf_increment": (time[-1] - time[0]) / (len(time) - 1), "wf_start_offset": time[0]}
    with TdmsWriter(str(path)) as writer:
        for first in range(0, len(time), 2**16):
            rows = enumerate(samples[:, first : first + 2**16])
            writer.write_segment([ChannelObject("data", str(i), row, timing) for i, row in rows])


def _read_tdms(path: Path) -> object:
    from nptdms import TdmsFile

    return [channel[:] for channel in TdmsFile.read(path)["data"].channels()]


def _write_bp(path: Path, samples: Samples, time: Any) -> None:
    import adios2

    with adios2.Stream(str(path), "w") as file:
        for name, values in (("data", samples), ("time", time)):
            file.write(
                name, np.array(values, order="C"), values.shape, [0] * values.ndim, values.shape
            )


def _read_bp(path: Path) -> object:
    import adios2

    with adios2.FileReader(str(path)) as file:
        return file.read("data"), file.read("time")


def _write_csv(path: Path, samples: Samples, time: Any) -> None:
    heading = ",".join(["time", *map(str, range(len(samples)))])
    np.savetxt(path, np.vstack([time, samples]).T, "%.9g", ",", header=heading, comments="")


def _read_csv(path: Path) -> object:
    import pandas as pd

    return pd.read_csv(path)


def _through_xarray(suffix: str, engine: str) -> Example:
    return Example(
        suffix, partial(_write_xarray, engine=engine), partial(_read_xarray, engine=engine)
    )


EXAMPLES = {
    ".npz": Example(
        ".npz",
        lambda path, samples, time: np.savez(path, data=samples, time=time),
        lambda path: dict(np.load(path)),
    ),
    ".npy": Example(".npy", lambda path, samples, _: np.save(path, samples), np.load),
    "HDF5": Example(".h5", _write_hdf5, _read_hdf5),
    "HDF5, by channel": Example(".h5", partial(_write_hdf5, by_channel=True), _read_hdf5),
    "NetCDF 3": _through_xarray(".nc", "scipy"),
    "NetCDF 4": _through_xarray(".nc", "h5netcdf"),
    "Zarr": _through_xarray(".zarr", "zarr"),
    "MATLAB 5": Example(".mat", _write_matlab_5, _read_matlab_5),
    "MATLAB 7.3": Example(".mat", _write_matlab_73, _read_hdf5),
    "IDL": Example(".sav", _write_idl, _read_idl),
    "TDMS": Example(".tdms", _write_tdms, _read_tdms),
    "ADIOS2 BP": Example(".bp", _write_bp, _read_bp),
    "text": Example(".csv", _write_csv, _read_csv),
}
