"""Formats sizes and counts for messages."""


def format_bytes(nbytes: float) -> str:
    """Return a size with a decimal unit, such as "1.9 GB"."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes / 1e3:.1f} kB"


def format_chunk_count(n_chunks: int) -> str:
    """Return a count with its noun, such as "1 chunk" or "5 chunks"."""
    return "1 chunk" if n_chunks == 1 else f"{n_chunks} chunks"
