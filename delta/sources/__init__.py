"""Where samples come from. Each kind gives a header, and reads one chunk at a time."""

from delta.config.settings import Config
from delta.errors import InputError
from delta.messages import MAX_CHUNK_BYTES
from delta.progress import format_bytes
from delta.sources.array import ArraySource
from delta.sources.base import Source
from delta.sources.kstar.source import KstarSource

__all__ = ["Source", "open_source"]

KINDS: dict[str, type[Source]] = {"kstar_ecei": KstarSource, "array": ArraySource}


def open_source(config: Config) -> Source:
    source = KINDS[config.source.kind](config.source, config.shot)
    nbytes = source.header.chunk_bytes(source.header.timebase.longest_chunk)
    if nbytes > MAX_CHUNK_BYTES:
        source.close()
        raise InputError(
            f"source.chunk_size gives chunks of {format_bytes(nbytes)}, and a step holds "
            f"{format_bytes(MAX_CHUNK_BYTES)} at most: lower it"
        )
    return source
