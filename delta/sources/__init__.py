"""Where samples come from. Each kind gives a header, and reads one chunk at a time."""

from pathlib import Path

from delta.config.settings import Config
from delta.config.source_settings import SourceSettings
from delta.errors import InputError, suggest
from delta.sources import plugins
from delta.sources.base import Source
from delta.sources.files.archive import ArchiveSource, is_archive
from delta.sources.files.array import ArraySource
from delta.sources.kstar.source import KstarSource

__all__ = ["Source", "open_source"]

KINDS: dict[str, type[Source]] = {"kstar_ecei": KstarSource, "array": ArraySource}


def open_source(config: Config) -> Source:
    settings = config.source
    if settings.kind == "live":
        raise InputError(
            'source.kind is "live", so there is no file to read: feed it with delta.open_stream, '
            "or send what a producer has left with the command flush"
        )
    source = _kind(settings)(settings, config.shot)
    if excess := source.header.limit_violation():
        source.close()
        raise InputError(f"the source gives {excess}: change source.chunk_size")
    return source


def _kind(settings: SourceSettings) -> type[Source]:
    if settings.kind not in KINDS and not plugins.find(settings.kind):
        remedy = suggest(settings.kind, [*KINDS, *plugins.installed()])
        raise InputError(f"source.kind cannot be {settings.kind!r}: {remedy}")
    if is_archive(Path(settings.path)):
        return ArchiveSource
    return KINDS.get(settings.kind, plugins.PluginSource)
