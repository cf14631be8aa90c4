"""The tables of source kinds and of array file formats.

A new kind is one module with a subclass of `delta.sources.base.Source`, and one entry in
`SOURCE_KINDS`. A new file format for the kind "array" is one module with a subclass of
`delta.sources.files.formats.base.ArrayFormat`, and one entry in `ARRAY_FORMATS`.
"""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class SourceSpec:
    """The facts about one value of `source.kind` that are needed before its code is imported.

    Attributes
    ----------
    source_class : str or None
        The subclass of `Source`, as "module:attribute". None for a live source, which has nothing
        to read because a program feeds it through `delta.open_stream`.
    refused_keys : tuple of str
        The keys of the section `source` that do not apply to this kind, so that a config must not
        set them.
    needs_path : bool
        Whether `source.path` must be given, and must exist.
    has_calibration : bool
        Whether the samples are digitiser counts that come with a scale and offsets. An archive
        that is read as this kind must then have those too.
    server_class : str or None
        For a kind that lies on a server, the subclass of `ShotServer`, as "module:attribute".
    opener : str or None
        A function, as "module:attribute", with which `delta.open_shot` opens the settings and the
        shot, if it is not to go through the source.
    """

    source_class: str | None
    refused_keys: tuple[str, ...] = ("offset_window_s", "attributes", "dataset")
    needs_path: bool = True
    has_calibration: bool = False
    server_class: str | None = None
    opener: str | None = None


class Extra(NamedTuple):
    """An optional library: the name of the package's extra that installs it, and its module."""

    name: str
    module: str


@dataclass(frozen=True, kw_only=True)
class FormatSpec:
    """The facts about one array file format that are needed before its code is imported.

    Attributes
    ----------
    format_class : str
        The subclass of `ArrayFormat`, as "module:attribute".
    is_folder : bool
        Whether a record in this format is a folder. The format is asked only about folders if so,
        and only about files if not.
    priority : int
        Formats with a higher priority are tried first, and equal ones in the table's order. Raise
        it for a special case of another format, and lower it for one that is recognised loosely.
    options : tuple of str
        The keys that `source.options` may have for this format.
    extra : Extra or None
        The library that the format needs, if Delta does not always install it.
    """

    format_class: str
    is_folder: bool = False
    priority: int = 0
    options: tuple[str, ...] = ()
    extra: Extra | None = None


SOURCE_KINDS = {
    "kstar_ecei": SourceSpec(
        source_class="delta.sources.kstar.source:KstarSource",
        refused_keys=("dataset", "axes", "options", "time", "time_unit", "length_unit"),
        has_calibration=True,
        opener="delta.sources.kstar.lazy:open_voltages",
    ),
    "array": SourceSpec(
        source_class="delta.sources.files.array:ArraySource",
        refused_keys=("offset_window_s", "attributes"),
    ),
    "mdsplus": SourceSpec(
        source_class="delta.sources.mdsplus.source:MdsplusSource",
        refused_keys=("path", "dataset", "axes", "options", "length_unit"),
        needs_path=False,
        server_class="delta.sources.mdsplus.server:MdsplusServer",
    ),
    "live": SourceSpec(
        source_class=None,
        refused_keys=(
            "path", "channels", "time_s", "max_chunks", "offset_window_s", "fs", "dataset", "axes",
            "positions", "attributes", "options", "reference_window_s", "time", "time_unit",
            "length_unit", "phi",
        ),
        needs_path=False,
    ),
}  # fmt: skip

# Any other kind is looked for among the entry points of the installed packages.
PLUGIN_SOURCE = SourceSpec(source_class="delta.sources.plugins:PluginSource", needs_path=False)

_FORMATS = "delta.sources.files.formats"
# The keys name the formats in messages.
ARRAY_FORMATS = {
    # Any zip file is taken for this format, so it is tried late.
    ".npz": FormatSpec(format_class=f"{_FORMATS}.npz:NpzFormat", priority=-1),
    ".npy": FormatSpec(format_class=f"{_FORMATS}.npy:NpyFormat"),
    "HDF5": FormatSpec(format_class=f"{_FORMATS}.hdf5:Hdf5Format"),
    "NetCDF 3": FormatSpec(format_class=f"{_FORMATS}.netcdf:NetCdf3Format"),
    "NetCDF 4": FormatSpec(format_class=f"{_FORMATS}.netcdf:NetCdf4Format", priority=1),
    "Zarr": FormatSpec(format_class=f"{_FORMATS}.zarr:ZarrFormat", is_folder=True),
    "MATLAB 5": FormatSpec(format_class=f"{_FORMATS}.matlab:Matlab5Format"),
    "MATLAB 7.3": FormatSpec(format_class=f"{_FORMATS}.matlab:Matlab73Format", priority=1),
    "IDL": FormatSpec(format_class=f"{_FORMATS}.idl:IdlFormat"),
    "TDMS": FormatSpec(format_class=f"{_FORMATS}.tdms:TdmsFormat", extra=Extra("tdms", "nptdms")),
    "ADIOS2 BP": FormatSpec(
        format_class=f"{_FORMATS}.bp.format:BpFormat", is_folder=True, options=("steps",)
    ),
    "text": FormatSpec(
        format_class=f"{_FORMATS}.text.table:TextFormat",
        priority=-2,
        options=("separator", "decimal", "heading"),
    ),
}
