"""The function that opens a config's source, by way of the table of source kinds."""

from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from delta.config.settings import Config
from delta.errors import InputError, suggest
from delta.model.messages import Header
from delta.registry.sources import SOURCE_KINDS
from delta.runtime.stop import Stop
from delta.sources.base import Source
from delta.sources.checked import CheckedSource
from delta.sources.followed import FollowedSource


def open_source(config: Config, stop: Stop | None = None) -> Source:
    """Open the config's source, or raise InputError. The caller closes it.

    A file that is one of Delta's archives is read as such, whatever the kind. `stop` ends any
    wait for a server.
    """
    from delta.sources.files.archive import ArchiveSource, is_archive  # h5py is slow to import.

    settings = config.source
    if settings.spec.source_class is None:
        raise InputError(
            'source.kind is "live", so there is no file to read: feed it with delta.open_stream, '
            "or send what a producer has left with the command flush"
        )
    if settings.kind not in SOURCE_KINDS:
        _require_plugin(settings.kind)
    if is_archive(Path(settings.path)):
        source: Source = ArchiveSource(settings, config.shot)
    else:
        source = resolve_name(settings.spec.source_class)(settings, config.shot, stop)
    if excess := source.header.limit_violation():
        source.close()
        raise InputError(f"the source gives {excess}: change source.chunk_size")
    return source


def check_source(config: Config, source: Source, stop: Stop) -> CheckedSource | FollowedSource:
    """Read what there is of an open source, so that any later change to it is noticed."""
    if config.source.follow:
        return FollowedSource(source)
    return CheckedSource(
        source, partial(open_source, config, stop), stop, config.transport.tolerance
    )


def scan_header(config: Config, stop: Stop) -> Header:
    """Read the config's whole source, and return the header that a generator would send."""
    with open_source(config, stop) as source, check_source(config, source, stop) as checked:
        return checked.header


def _require_plugin(kind: str) -> None:
    # Only a plugin needs importlib.metadata, which that module imports.
    from delta.sources.plugins import find_entry_point, installed_entry_points

    if not find_entry_point(kind):
        built_in = [name for name, spec in SOURCE_KINDS.items() if spec.source_class]
        remedy = suggest(kind, [*built_in, *installed_entry_points()])
        raise InputError(f"source.kind cannot be {kind!r}: {remedy}")
