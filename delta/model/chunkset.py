"""Sets of chunk numbers, such as those that are stored, in flight or missing."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

# A run's record lists every chunk, and has to fit one MongoDB document.
MAX_CHUNKS = 500_000

Index = Annotated[int, Meta(ge=0, lt=MAX_CHUNKS)]
Count = Annotated[int, Meta(ge=0, le=MAX_CHUNKS)]
# A set as it is sent and stored: the first and the last number of each consecutive range.
Ranges = list[tuple[Index, Index]]


@dataclass(frozen=True)
class ChunkSet:
    """A set of chunk numbers, in which bit i of `bits` stands for chunk i.

    It supports `|`, `&`, `-`, `in` and `len`, and iterates in rising order. It is immutable, so
    threads can share it.
    """

    bits: int = 0

    @classmethod
    def of(cls, *indices: int) -> "ChunkSet":
        """Return the set of the given chunk numbers."""
        if len(indices) == 1:
            return cls(1 << indices[0])
        return cls.from_ranges((index, index) for index in indices)

    @classmethod
    def below(cls, count: int) -> "ChunkSet":
        """Return the set of the chunks from 0 to `count` - 1."""
        return cls((1 << count) - 1)

    @classmethod
    def from_ranges(cls, ranges: Iterable[tuple[int, int]]) -> "ChunkSet":
        """Return the union of (first, last) ranges, each of which includes both ends."""
        digits = bytearray()
        for first, last in sorted(ranges):
            digits += b"0" * (first - len(digits))
            digits += b"1" * (last + 1 - len(digits))
        return cls(int(digits[::-1] or b"0", 2))

    def ranges(self) -> Ranges:
        """Return the set as rising (first, last) ranges, each of which includes both ends."""
        return [(run.start(), run.end() - 1) for run in re.finditer("1+", f"{self.bits:b}"[::-1])]

    @property
    def first(self) -> int:
        """The lowest chunk number, or -1 if the set is empty."""
        return (self.bits & -self.bits).bit_length() - 1

    @property
    def extent(self) -> int:
        """The highest chunk number plus one, or 0 if the set is empty."""
        return self.bits.bit_length()

    def widened(self, reach: int) -> "ChunkSet":
        """Return the set with every chunk added that is at most `reach` away from one in it."""
        bits = self.bits
        for _ in range(reach):
            bits |= bits << 1 | bits >> 1
        return ChunkSet(bits)

    def in_words(self, max_ranges: int = 6) -> str:
        """Return the set as text, such as "chunks 0-3, 7", cut off after `max_ranges` ranges."""
        texts = [f"{a}-{b}" if b > a else f"{a}" for a, b in self.ranges()]
        if len(texts) > max_ranges:
            texts[max_ranges:] = ["..."]
        listed = ", ".join(texts)
        return f"chunk {listed}" if len(self) == 1 else f"chunks {listed}"

    __str__ = in_words

    def __or__(self, other: "ChunkSet") -> "ChunkSet":
        return ChunkSet(self.bits | other.bits)

    def __and__(self, other: "ChunkSet") -> "ChunkSet":
        return ChunkSet(self.bits & other.bits)

    def __sub__(self, other: "ChunkSet") -> "ChunkSet":
        return ChunkSet(self.bits & ~other.bits)

    def __contains__(self, index: int) -> bool:
        return bool(self.bits >> index & 1)

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __iter__(self) -> Iterator[int]:
        return (index for first, last in self.ranges() for index in range(first, last + 1))


NO_CHUNKS = ChunkSet()
