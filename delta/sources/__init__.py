"""Where samples come from. Each kind gives a header, and reads one chunk at a time."""

from pathlib import Path

from delta.config.settings import Config
from delta.errors import InputError
from delta.sources.archive import ArchiveSource, is_archive
from delta.sources.array import ArraySource
from delta.sources.base import Source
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
    kind = ArchiveSource if is_archive(Path(settings.path)) else KINDS[settings.kind]
    source = kind(settings, config.shot)
    if excess := source.header.beyond_limits():
        source.close()
        raise InputError(f"the source gives {excess}: change source.chunk_size")
    return source
