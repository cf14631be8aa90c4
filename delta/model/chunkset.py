"""Sets of chunk numbers: what is stored, what is in flight, what is lacking."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

# A run's record lists every chunk, and has to fit one MongoDB document.
MAX_CHUNKS = 500_000

Index = Annotated[int, Meta(ge=0, lt=MAX_CHUNKS)]
Count = Annotated[int, Meta(ge=0, le=MAX_CHUNKS)]
# A set as it is written down: the first and the last of each run of numbers.
Ranges = list[tuple[Index, Index]]


@dataclass(frozen=True)
class ChunkSet:
    """Immutable, so that threads can share one. Bit i stands for chunk i."""

    bits: int = 0

    @classmethod
    def of(cls, *indices: int) -> "ChunkSet":
        if len(indices) == 1:
            return cls(1 << indices[0])
        return cls.from_ranges((index, index) for index in indices)

    @classmethod
    def below(cls, count: int) -> "ChunkSet":
        return cls((1 << count) - 1)

    @classmethod
    def from_ranges(cls, ranges: Iterable[tuple[int, int]]) -> "ChunkSet":
        digits = bytearray()
        for first, last in sorted(ranges):
            digits += b"0" * (first - len(digits))
            digits += b"1" * (last + 1 - len(digits))
        return cls(int(digits[::-1] or b"0", 2))

    def ranges(self) -> Ranges:
        return [(run.start(), run.end() - 1) for run in re.finditer("1+", f"{self.bits:b}"[::-1])]

    @property
    def first(self) -> int:
        return (self.bits & -self.bits).bit_length() - 1

    @property
    def extent(self) -> int:
        """One more than the last."""
        return self.bits.bit_length()

    def in_words(self, most_ranges: int = 6) -> str:
        """As in "chunks 0-3, 7"."""
        texts = [f"{a}-{b}" if b > a else f"{a}" for a, b in self.ranges()]
        listed = ", ".join(texts[:most_ranges]) + (", ..." if len(texts) > most_ranges else "")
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
