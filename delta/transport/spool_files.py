"""The files in a spool's folder: the names of its chunks, and two copies of each message."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import cast

from delta.model.chunkset import MAX_CHUNKS
from delta.model.messages import (
    ChunkMeta,
    Codec,
    Compressed,
    End,
    Header,
    MalformedError,
)
from delta.transport.message_files import END, HEADER, Kind, read_message, write_message

log = logging.getLogger(__name__)

HEADER_FILES = (HEADER, "header.copy.json")
END_FILES = (END, "end.copy.json")
CHUNK_FILE = re.compile(
    r"(\d{6})-([0-9a-f]{16})(?:-(\d{1,9})-(lz4|zstd|rounded)-([0-9a-f]{16}))?"
    r"(?:_(-?\d+(?:\.\d+)?(?:e[-+]\d{1,3})?))?\.samples",
    re.ASCII,
)
# Such an empty file stands for a corrupt chunk, so that a restart knows what became of it.
CORRUPT_FILE = re.compile(r"(\d{6})\.corrupt", re.ASCII)


def chunk_file_name(chunk: ChunkMeta) -> str:
    """Return the name of a chunk's file, which has all that is needed to check its content."""
    compressed = chunk.compressed
    suffix = f"-{chunk.n_samples}-{compressed.codec}-{compressed.checksum}" if compressed else ""
    suffix += "" if chunk.score is None else f"_{chunk.score!r}"
    return f"{chunk.index:06d}-{chunk.checksum}{suffix}.samples"


def parse_chunk_file_name(name: str, nbytes: int, header: Header) -> ChunkMeta | None:
    """Return the chunk that a file's name and size describe, or None if there can be none."""
    match = CHUNK_FILE.fullmatch(name)
    if not match or (index := int(match[1])) >= chunk_limit(header):
        return None
    compressed = Compressed(cast(Codec, match[4]), match[5]) if match[4] else None
    n_samples = int(match[3]) if compressed else nbytes // header.chunk_bytes(1)
    score = float(match[6]) if match[6] else None
    first_sample = header.timebase.chunk(index).first_sample
    return ChunkMeta(index, first_sample, n_samples, match[2], compressed, score=score)


def chunk_limit(header: Header) -> int:
    """Return the lowest chunk number that a stream cannot have."""
    return MAX_CHUNKS if header.timebase.is_live else header.timebase.n_chunks


def write_copies(folder: Path, names: tuple[str, ...], message: Header | End) -> None:
    """Write a message to each of these files."""
    for name in names:
        write_message(folder / name, message)


def read_copies(
    folder: Path, names: tuple[str, ...], kind: type[Kind], header: Header | None = None
) -> Kind | None:
    """Return the message in the first of these files that is intact, and mend the others from it.

    Return None if none of them exists, and raise MalformedError if all that exist are damaged.
    """
    intact: dict[str, Kind] = {}
    errors = []
    for name in names:
        try:
            if message := read_message(folder / name, kind, header):
                intact[name] = message
        except MalformedError as error:
            errors.append(error)
    if errors and not intact:
        raise errors[0]
    for name, message in intact.items():
        for each in errors:
            log.warning("%s, so %s is used", each, name)
        with suppress(OSError):  # A spool on a full disk must still be sent.
            write_copies(folder, tuple(other for other in names if other not in intact), message)
        return message
    return None
