"""The tables of source kinds and of array file formats.

A new kind is one module with a subclass of `delta.sources.base.Source`, and one entry in
`SOURCE_KINDS`. A new file format for the kind "array" is one module with a subclass of
`delta.sources.files.formats.base.ArrayFormat`, and one entry in `ARRAY_FORMATS`.
"""

from dataclasses import dataclass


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
    """

    source_class: str | None
    refused_keys: tuple[str, ...] = ("offset_window_s", "attributes", "dataset")
    needs_path: bool = True
    has_calibration: bool = False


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
    """

    format_class: str
    is_folder: bool = False
    priority: int = 0


SOURCE_KINDS = {
    "kstar_ecei": SourceSpec(
        source_class="delta.sources.kstar.source:KstarSource",
        refused_keys=("dataset", "axes", "options"),
        has_calibration=True,
    ),
    "array": SourceSpec(
        source_class="delta.sources.files.array:ArraySource",
        refused_keys=("offset_window_s", "attributes", "options"),
    ),
    "live": SourceSpec(
        source_class=None,
        refused_keys=(
            "path", "channels", "time_s", "max_chunks", "offset_window_s", "fs", "dataset", "axes",
            "positions", "attributes", "options", "reference_window_s",
        ),
        needs_path=False,
    ),
}  # fmt: skip

# Any other kind is looked for among the entry points of the installed packages.
PLUGIN_SOURCE = SourceSpec(source_class="delta.sources.plugins:PluginSource", needs_path=False)

# The keys name the formats in the message about a file that is of none of them.
ARRAY_FORMATS = {
    # Any zip file is taken for this format, so it is tried last.
    ".npz": FormatSpec(format_class="delta.sources.files.formats.npz:NpzFormat", priority=-1),
    ".npy": FormatSpec(format_class="delta.sources.files.formats.npy:NpyFormat"),
    "HDF5": FormatSpec(format_class="delta.sources.files.formats.hdf5:Hdf5Format"),
}
