"""Formats sizes and counts for messages."""

from collections.abc import Sequence


def format_bytes(nbytes: float) -> str:
    """Return a size with a decimal unit, such as "1.9 GB"."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes / 1e3:.1f} kB"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with a noun, whose plural by default has an "s": "1 run" or "5 runs"."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def join_words(words: Sequence[str]) -> str:
    """Return a list as in a sentence, such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def format_chunk_count(n_chunks: int) -> str:
    """Return a count with its noun, such as "1 chunk" or "5 chunks"."""
    return format_count(n_chunks, "chunk")


def format_rate(hz: float) -> str:
    """Return a sample rate with its unit, such as "500 kHz"."""
    for unit, size in (("GHz", 1e9), ("MHz", 1e6), ("kHz", 1e3)):
        if hz >= size:
            return f"{hz / size:.7g} {unit}"
    return f"{hz:.7g} Hz"


def format_duration(seconds: float) -> str:
    """Return a duration in s or in ms, such as "4.096 ms"."""
    return f"{seconds:.6g} s" if seconds >= 1 else f"{1e3 * seconds:.6g} ms"
