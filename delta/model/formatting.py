"""Sizes and counts as they are written in messages."""


def format_bytes(nbytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes / 1e3:.1f} kB"


def format_chunk_count(n_chunks: int) -> str:
    return "1 chunk" if n_chunks == 1 else f"{n_chunks} chunks"
