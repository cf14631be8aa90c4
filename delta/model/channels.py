"""A diagnostic's channels, and how users pick channels and pairs by name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from delta.errors import InputError, suggest

MAX_CHANNELS = 4096
LONGEST_NAME = 1000  # that can be the start of a range

# A channel, a range such as "1203-1405", or a list of them.
Selection = str | int | list[str | int]
PairRule = Literal["all", "vertical", "horizontal", "self"]
Indices = NDArray[np.int32]


class Channel(Struct, frozen=True, omit_defaults=True):
    name: str
    row: int
    column: int = 0
    R: float | None = None  # m
    z: float | None = None  # m


class Channels(Struct, frozen=True, dict=True):
    """The channels in a stream, in the order of its rows."""

    streamed: list[Channel]
    # The diagnostic's other channels, which can still be the corners of a range.
    omitted: list[Channel] = []
    # What people may write before a name.
    prefixes: list[str] = []

    @classmethod
    def in_a_line(
        cls,
        names: Sequence[str],
        R: Sequence[float | None] | None = None,
        z: Sequence[float | None] | None = None,
    ) -> "Channels":
        doubled = [name for name, count in Counter(names).items() if count > 1]
        if doubled:
            raise InputError(f"two channels are named {doubled[0]!r}: give each its own name")
        unknown = [None] * len(names)
        places = zip(names, R or unknown, z or unknown, strict=True)
        return cls([Channel(name, row, 0, r, h) for row, (name, r, h) in enumerate(places)])

    def __len__(self) -> int:
        return len(self.streamed)

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.streamed]

    def index(self, name: str | int, key: str = "channel") -> int:
        """The row of one channel."""
        found = self.select(name, key)
        if len(found) != 1:
            raise InputError(f"{name!r} is a range: name one channel")
        return int(found[0])

    def select(self, selection: Selection | None, key: str, *, required: bool = True) -> Indices:
        """The rows that `selection` names, once each, in its order. `key` is for error messages."""
        if selection is None:
            return np.arange(len(self), dtype=np.int32)
        rows: list[int] = []
        for item in self._items(selection):
            found = self._rectangle(*self._corners(str(item).strip(), key))
            if required and not found:
                raise InputError(
                    f"{key}: {item!r} is not among the streamed channels: "
                    "choose one that the file has and source.channels includes"
                )
            rows += found
        if required and not rows:
            raise InputError(f"{key} is empty: name a channel, or leave the key out for all")
        return np.array(list(dict.fromkeys(rows)), np.int32)

    def subset(self, rows: Indices) -> "Channels":
        kept = set(rows.tolist())
        dropped = [channel for row, channel in enumerate(self.streamed) if row not in kept]
        return Channels([self.streamed[r] for r in rows], self.omitted + dropped, self.prefixes)

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        """R and z of each, or NaN."""
        return np.array([(c.R, c.z) for c in self.streamed], float).T

    def distances(self, ref: Indices, cmp: Indices, needs: str) -> NDArray[np.float64]:
        """In m: positive upwards, or outwards for a pair that lies more along R than along z.

        A coordinate that no channel has counts as equal for all.
        """
        is_known = np.isfinite(self.positions).any(axis=1, keepdims=True)
        R, z = np.where(is_known, self.positions[:, cmp] - self.positions[:, ref], 0)
        if not ((apart := np.hypot(R, z)) > 0).any():
            raise InputError(
                f"{needs} needs channels at known and different places: give source.positions"
            )
        return np.where(apart > 0, np.copysign(apart, np.where(abs(R) > abs(z), R, z)), np.nan)

    def adjacent(self, rule: PairRule) -> tuple[Indices, Indices]:
        """Each channel with the next one up, or along. In a line of channels, with the next."""
        in_a_line = all(channel.column == 0 for channel in self.streamed + self.omitted)
        up, along = (1, 0) if rule == "vertical" or in_a_line else (0, 1)
        at = {(channel.row, channel.column): i for i, channel in enumerate(self.streamed)}
        pairs = [
            (i, at[r + up, c + along]) for (r, c), i in at.items() if (r + up, c + along) in at
        ]
        ref, cmp = np.array(pairs, np.int32).reshape(-1, 2).T.copy()
        return ref, cmp

    def neighbours(self, rule: PairRule, key: str) -> tuple[Indices, Indices]:
        ref, cmp = self.adjacent(rule)
        if not len(ref):
            raise InputError(f"{key}: no streamed channels are {rule} neighbours: use ref and cmp")
        return ref, cmp

    def pairs(
        self, rule: PairRule, ref: Selection | None, cmp: Selection | None, key: str = ""
    ) -> tuple[Indices, Indices]:
        """`key` is the start of the three keys in error messages."""
        if rule == "all":
            return cross_pairs(self.select(ref, f"{key}ref"), self.select(cmp, f"{key}cmp"))
        if rule == "self":
            return (own := self.select(ref, f"{key}ref")), own
        return self.neighbours(rule, f"{key}pairs")

    @cached_property
    def _by_name(self) -> dict[str, Channel]:
        everything = self.streamed + self.omitted
        spellings = Counter(c.name.upper() for c in everything)
        plain = [c for c in everything if spellings[c.name.upper()] == 1]  # not "Te" beside "TE"
        aliases = {(p + c.name).upper(): c for p in ["", *self.prefixes] for c in plain}
        if self.prefixes:  # the number 101 for "0101"
            aliases |= {c.name.lstrip("0"): c for c in everything}
        return aliases | {c.name: c for c in everything}

    def _items(self, selection: Selection) -> Iterator[str | int]:
        for item in selection if isinstance(selection, list | tuple) else [selection]:
            is_list = isinstance(item, str) and "," in item and not self._find(item)
            yield from str(item).split(",") if is_list else [item]

    def _find(self, name: str) -> Channel | None:
        return self._by_name.get(name.strip()) or self._by_name.get(name.strip().upper())

    def _corners(self, text: str, key: str) -> tuple[Channel, Channel]:
        if channel := self._find(text):  # first, since names may hold hyphens
            return channel, channel
        for i in (i for i, letter in enumerate(text[:LONGEST_NAME]) if letter == "-"):
            first, last = self._find(text[:i]), self._find(text[i + 1 :])
            if first and last:
                return first, last
        names, device = self.names, f", of the device {self.prefixes[0]}" if self.prefixes else ""
        raise InputError(
            f"{key}: {text!r} is neither a channel nor a range of them "
            f"(they run from {names[0]} to {names[-1]}{device}): {suggest(text, names)}"
        )

    def _rectangle(self, first: Channel, last: Channel) -> list[int]:
        bottom, top = sorted((first.row, last.row))
        left, right = sorted((first.column, last.column))
        return [
            i
            for i, channel in enumerate(self.streamed)
            if bottom <= channel.row <= top and left <= channel.column <= right
        ]


def cross_pairs(ref: Indices, cmp: Indices) -> tuple[Indices, Indices]:
    """ref x cmp, ref-major. A pair that occurs in both orders is kept as first met."""
    ref_rank = np.full(max(ref.max(), cmp.max()) + 1, len(ref))
    ref_rank[ref] = np.arange(len(ref))
    met_before = np.isin(ref, cmp)[:, None] & (ref_rank[cmp] < np.arange(len(ref))[:, None])
    i, j = np.nonzero(~met_before)
    return ref[i], cmp[j]
