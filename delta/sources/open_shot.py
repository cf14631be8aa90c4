"""`delta.open_shot`, which opens any source as an xarray object that reads on demand."""

import os
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import xarray as xr
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.settings import Config
from delta.config.spelling import coerce
from delta.config.validation import convert, type_info
from delta.errors import InputError
from delta.model.channels import Indices, Selection
from delta.model.timebase import Span
from delta.runtime.path_patterns import matching_paths
from delta.sources.base import Source
from delta.sources.factory import open_source
from delta.sources.files.archive import is_archive
from delta.sources.kstar.lazy import is_ecei_file
from delta.sources.lazy_samples import LazySamples
from delta.sources.position_overrides import Positions


def open_shot(
    path: str | os.PathLike[str] | None = None,
    *,
    channels: Selection | None = None,
    positions: str | os.PathLike[str] | Positions | None = None,
    attributes: Mapping[str, Any] | None = None,
    kind: str | None = None,
    shot: int | None = None,
    **settings: Any,
) -> xr.DataArray:
    """Open the raw samples of a file or of any other source, without reading them yet.

    For dT/T with the bad channels masked, and for its spectra, store the shot as a run and use
    `Run.signal` or `Run.analyze`.

    Parameters
    ----------
    path : str or path-like, optional
        A KSTAR ECEI file, a file or folder of any format that a run can read, or a pattern such as
        "ch*.csv" for one file a channel. Only a kind of source without files needs none.
    channels : str, int or list, optional
        The channels to take: a name such as "1204", a rectangle such as "1203-1405", or a list of
        these. By default all are taken.
    positions : str, path-like or dict, optional
        Positions that replace those of the file: ``{channel: (R, z)}`` in m, or a text file with
        a name, R and z on each line. Other channels keep their positions.
    attributes : dict, optional
        Values for attributes that a KSTAR file lacks, by KSTAR's names and in KSTAR's units. For
        example, "SampleRate" is in kHz.
    kind : str, optional
        The kind of source, as in a config. By default it is "mdsplus" if `server` is given, and
        else "kstar_ecei" or "array", as the file's content suggests.
    shot : int, optional
        The shot's number, for a source that needs it.
    **settings
        Any other keys of a config's `source`, such as `dataset`, `fs`, `time_s` or `server`.

    Returns
    -------
    xarray.DataArray
        The samples as a lazy (channel, time) array. ECEI's are in V, with no offset subtracted, and
        others in the file's unit, unpacked. The coordinates are the `channel` names, `time` in s,
        and `R` and `z` in m. Its `attrs` have the sample rate `fs` in Hz, the `units`, any
        `remarks`, the `shot` if it is known, and a KSTAR file's attributes and `device`. Its
        `close` method, or a ``with`` block, closes the files.

    Raises
    ------
    InputError
        If the file is missing, cannot be read or has no single reading, or if it lacks one of the
        channels.

    Examples
    --------
    >>> with delta.open_shot("ECEI.022289.GT.h5", channels="1203-1304") as shot:
    ...     volts = shot.sel(channel="1204", time=slice(0.1, 0.2)).load()
    >>> shot.channel.values.tolist()
    ['1203', '1204', '1303', '1304']
    >>> volts.dims, volts.units, volts.fs
    (('time',), 'V', 500000.0)
    """
    location = "" if path is None else str(Path(path).expanduser())
    if kind is None and "server" in settings:
        kind = "mdsplus"
    elif kind is None:
        if not (location and matching_paths(location)):
            raise InputError(f"{location or None}: no such file: check the path")
        is_ecei = attributes or ("dataset" not in settings and is_ecei_file(Path(location)))
        kind = "kstar_ecei" if is_ecei else "array"
    source = {
        "kind": kind,
        "path": location,
        "channels": _plain(channels),
        "positions": _positions_setting(positions),
        **{key: _plain(value) for key, value in settings.items()},
    }
    document = {"shot": _plain(shot), "source": source}
    config = convert(coerce(document, type_info(Config)), Config)
    # These are not checked as a config's are, since they may be NumPy's or h5py's values.
    config = replace(config, source=replace(config.source, attributes=dict(attributes or {})))
    if config.source.follow:
        raise InputError("follow does not apply to open_shot, which takes what is there: remove it")
    if (opener := config.source.spec.opener) and not is_archive(Path(location)):
        samples: xr.DataArray = resolve_name(opener)(config.source, config.shot)
        return samples
    return _labelled(open_source(config))


def _labelled(source: Source) -> xr.DataArray:
    """Return an open source's samples: in V if it has a calibration, and else as they are."""
    header = source.header
    calibration = header.calibration

    def read_rows(rows: Indices, span: Span) -> NDArray[Any]:
        values = source.read_rows(rows, span)
        return values.astype(float) * calibration.volts_per_count if calibration else values

    dtype = np.dtype(float if calibration else header.dtype)
    attrs = {
        **header.attributes,
        "units": "V" if calibration else header.units.get("samples", "a.u."),
    }
    attrs |= {} if header.shot is None else {"shot": header.shot}
    samples = LazySamples(
        source.name, header.channels, header.timebase, dtype, read_rows, source.close
    )
    return samples.labelled("voltage" if calibration else "samples", attrs, header.remarks)


def _plain(value: Any) -> Any:
    """Return an argument as a config would have it, with lists and Python's own numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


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
