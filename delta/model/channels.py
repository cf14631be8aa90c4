"""A diagnostic's channels, and how users pick channels and pairs by name."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.errors import InputError, suggest
from delta.model.neighbours import Neighbours, Pairs, ecei_cells, find_neighbours, on_grid

MAX_CHANNELS = 4096
MAX_NAME_LENGTH = 1000  # A longer name cannot be the start of a range.

# A channel, a range such as "1203-1405", or a list of them.
Selection = str | int | list[str | int]
PairRule = Literal["all", "vertical", "horizontal", "self"]
Indices = NDArray[np.int32]


class Channel(Struct, frozen=True, omit_defaults=True):
    """One channel: its name, its place in the diagnostic's grid, and its position if known.

    `R` is the major radius and `z` the height, both in m. `phi` is the toroidal angle in degrees.
    """

    name: str
    row: int
    column: int = 0
    R: float | None = None
    z: float | None = None
    phi: float | None = None


class Channels(Struct, frozen=True, dict=True):
    """The channels of a stream. A channel's index is its row in an array of samples.

    Attributes
    ----------
    streamed : list of Channel
        The channels that the stream carries, in the order of its rows.
    omitted : list of Channel
        The diagnostic's other channels, which can still be the corners of a range.
    prefixes : list of str
        What users may write before a name, such as "GT" in "GT1203".
    """

    streamed: list[Channel]
    omitted: list[Channel] = []
    prefixes: list[str] = []

    @classmethod
    def in_a_line(
        cls,
        names: Sequence[str],
        R: Sequence[float | None] | None = None,
        z: Sequence[float | None] | None = None,
    ) -> "Channels":
        """Return channels that form a single column, with their positions in m if known."""
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        if duplicates:
            raise InputError(f"two channels are named {duplicates[0]!r}: give each its own name")
        unknown = [None] * len(names)
        entries = zip(names, R or unknown, z or unknown, strict=True)
        return cls([Channel(name, row, 0, r, h) for row, (name, r, h) in enumerate(entries)])

    def __len__(self) -> int:
        return len(self.streamed)

    @property
    def names(self) -> list[str]:
        """The names of the streamed channels."""
        return [channel.name for channel in self.streamed]

    @property
    def phi(self) -> NDArray[np.float64]:
        """The streamed channels' toroidal angles in degrees, with NaN for unknown ones."""
        return np.array([channel.phi for channel in self.streamed], float)

    def with_changes(self, changes: Mapping[str, Mapping[str, float]]) -> "Channels":
        """Return the channels with new values of some fields, given by the channels' names."""
        streamed, omitted = (
            [replace(channel, **changes.get(channel.name, {})) for channel in part]
            for part in (self.streamed, self.omitted)
        )
        return Channels(streamed, omitted, self.prefixes)

    @cached_property
    def name_set(self) -> frozenset[str]:
        """The same names, for quick look-ups."""
        return frozenset(self.names)

    def index(self, name: str | int, key: str = "channel") -> int:
        """Return the row of the channel `name`. `key` names the setting in error messages."""
        rows = self.select(name, key)
        if len(rows) != 1:
            raise InputError(f"{name!r} is a range: name one channel")
        return int(rows[0])

    def select(self, selection: Selection | None, key: str, *, required: bool = True) -> Indices:
        """Return the rows of the selected channels, once each, in the order of the selection.

        Parameters
        ----------
        selection : str, int, list or None
            Channels and ranges. A range such as "1203-1405" is the rectangle between two corners of
            the grid. None selects all channels.
        key : str
            The name of the setting, for error messages.
        required : bool
            Whether to refuse an empty selection, and an item with no streamed channel.
        """
        if selection is None:
            return np.arange(len(self), dtype=np.int32)
        rows: list[int] = []
        for item in self._split_items(selection):
            item_rows = self._rows_in_rectangle(*self._parse_corners(str(item).strip(), key))
            if required and not item_rows:
                raise InputError(
                    f"{key}: {item!r} is not among the streamed channels: "
                    "choose one that the file has and source.channels includes"
                )
            rows += item_rows
        if required and not rows:
            raise InputError(f"{key} is empty: name a channel, or leave the key out for all")
        return np.array(list(dict.fromkeys(rows)), np.int32)

    def subset(self, rows: Indices) -> "Channels":
        """Return the channels of these rows. The others become omitted channels."""
        kept = set(rows.tolist())
        dropped = [channel for row, channel in enumerate(self.streamed) if row not in kept]
        return Channels([self.streamed[r] for r in rows], self.omitted + dropped, self.prefixes)

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        """R and z of each channel in m, with the shape (2, channel). Unknown ones are NaN."""
        return np.array([(c.R, c.z) for c in self.streamed], float).T

    def distances(self, ref: Indices, cmp: Indices, needed_by: str) -> NDArray[np.float64]:
        """Return the signed distance from each `ref` channel to its `cmp` channel, in m.

        It is positive upwards, or outwards for a pair that lies more along R than along z. It is
        NaN if it is zero or unknown. A coordinate that no channel has counts as equal for all. If
        no pair has a distance, the error names `needed_by`.
        """
        is_known = np.isfinite(self.positions).any(axis=1, keepdims=True)
        R, z = np.where(is_known, self.positions[:, cmp] - self.positions[:, ref], 0)
        length = np.hypot(R, z)
        if not (length > 0).any():
            raise InputError(
                f"{needed_by} needs channels at known and different places: give source.positions"
            )
        return np.where(length > 0, np.copysign(length, np.where(abs(R) > abs(z), R, z)), np.nan)

    def adjacent(self, rule: PairRule) -> tuple[Indices, Indices]:
        """Return the ref and cmp rows of the neighbours that the summary and the maps use.

        They are those of `neighbours` for a camera or a vertical line. In any other list of
        channels, such as a ring of coils, each is paired with the next. The result may be empty.
        """
        found = self._neighbours
        if self._is_list and not (found.is_grid and found.vertical):
            return self._streamed_pairs(self._on_grid.vertical)
        return self._streamed_pairs(found.vertical if rule == "vertical" else found.horizontal)

    def neighbours(
        self, rule: PairRule, key: str, *, required: bool = True
    ) -> tuple[Indices, Indices]:
        """Pair each channel with the one above or beside it, and return the ref and cmp rows.

        Along a single line of channels, both rules give the next one. If `required`, an empty
        result is refused with an error that names `key`.
        """
        found = self._neighbours
        ref, cmp = self._streamed_pairs(found.vertical if rule == "vertical" else found.horizontal)
        if required and not len(ref):
            raise InputError(f"{key}: no streamed channels are {rule} neighbours: use ref and cmp")
        return ref, cmp

    def on_ecei_grid(self) -> "Channels":
        """Return these channels in the rows and columns that their names say, if those are ECEI's.

        A range of them is then a rectangle, also if they came as a plain list.
        """
        everything = self.streamed + self.omitted
        cells = ecei_cells([channel.name for channel in everything]) if self._is_list else None
        if cells is None:
            return self
        placed = [
            replace(channel, row=row, column=column)
            for channel, (row, column) in zip(everything, cells, strict=True)
        ]
        return Channels(placed[: len(self)], placed[len(self) :], self.prefixes)

    def direction_warning(self, rule: PairRule | None, key: str) -> str | None:
        """Return a warning if `rule` asks for neighbours across a single line of channels."""
        direction = self._neighbours.line_direction if rule in ("vertical", "horizontal") else None
        if direction in (None, rule):
            return None
        return (
            f"{key}: the channels lie along a {direction} line and have no {rule} neighbours, so "
            f"each is paired with the next along it: write {direction!r} if you mean that"
        )

    def pairs(
        self, rule: PairRule, ref: Selection | None, cmp: Selection | None, key: str = ""
    ) -> tuple[Indices, Indices]:
        """Return the ref and cmp rows of the pairs that `pairs`, `ref` and `cmp` select.

        In error messages, `key` is put in front of the names of those three settings.
        """
        if rule == "all":
            return cross_pairs(self.select(ref, f"{key}ref"), self.select(cmp, f"{key}cmp"))
        if rule == "self":
            rows = self.select(ref, f"{key}ref")
            return rows, rows
        return self.neighbours(rule, f"{key}pairs")

    @cached_property
    def _is_list(self) -> bool:
        """Whether the channels came as a plain list, so that their rows say nothing of places."""
        return all(channel.column == 0 for channel in self.streamed + self.omitted)

    @cached_property
    def _on_grid(self) -> Neighbours:
        return on_grid([(channel.row, channel.column) for channel in self.streamed + self.omitted])

    @cached_property
    def _neighbours(self) -> Neighbours:
        """The neighbours among the streamed channels, followed by the omitted ones."""
        if not self._is_list:
            return self._on_grid
        everything = Channels(self.streamed + self.omitted)
        return find_neighbours(everything.names, everything.positions, self._on_grid.vertical)

    def _streamed_pairs(self, pairs: Pairs) -> tuple[Indices, Indices]:
        streamed = sorted(pair for pair in pairs if max(pair) < len(self))
        ref, cmp = np.array(streamed, np.int32).reshape(-1, 2).T.copy()
        return ref, cmp

    @cached_property
    def _by_name(self) -> dict[str, Channel]:
        """Every channel under each spelling that users may type."""
        channels = self.streamed + self.omitted
        spellings = Counter(c.name.upper() for c in channels)
        # Case is ignored, except in names that differ only by it, such as "Te" and "TE".
        unambiguous = [c for c in channels if spellings[c.name.upper()] == 1]
        aliases = {(p + c.name).upper(): c for p in ["", *self.prefixes] for c in unambiguous}
        if self.prefixes:  # The number 101 stands for "0101".
            aliases |= {c.name.lstrip("0"): c for c in channels}
        return aliases | {c.name: c for c in channels}

    def _split_items(self, selection: Selection) -> Iterator[str | int]:
        """Yield each item of a selection. Commas separate items, unless they are in a name."""
        for item in selection if isinstance(selection, list | tuple) else [selection]:
            is_list = isinstance(item, str) and "," in item and not self._find(item)
            yield from str(item).split(",") if is_list else [item]

    def _find(self, name: str) -> Channel | None:
        return self._by_name.get(name.strip()) or self._by_name.get(name.strip().upper())

    def _parse_corners(self, text: str, key: str) -> tuple[Channel, Channel]:
        """Return the two corners of a range. A single channel is both corners."""
        if channel := self._find(text):  # This comes first, because a name may hold hyphens.
            return channel, channel
        for i in (i for i, letter in enumerate(text[:MAX_NAME_LENGTH]) if letter == "-"):
            first = self._find(text[:i])
            last = self._find(text[i + 1 :])
            if first and last:
                return first, last
        names = self.names
        device = f", of the device {self.prefixes[0]}" if self.prefixes else ""
        raise InputError(
            f"{key}: {text!r} is neither a channel nor a range of them "
            f"(they run from {names[0]} to {names[-1]}{device}): {suggest(text, names)}"
        )

    def _rows_in_rectangle(self, first: Channel, last: Channel) -> list[int]:
        bottom, top = sorted((first.row, last.row))
        left, right = sorted((first.column, last.column))
        return [
            i
            for i, channel in enumerate(self.streamed)
            if bottom <= channel.row <= top and left <= channel.column <= right
        ]


def cross_pairs(ref: Indices, cmp: Indices) -> tuple[Indices, Indices]:
    """Pair every `ref` row with every `cmp` row, ordered by `ref` first.

    A pair that occurs in both orders is kept only in the order in which it occurs first.
    """
    ref_rank = np.full(max(ref.max(), cmp.max()) + 1, len(ref))
    ref_rank[ref] = np.arange(len(ref))
    is_repeat = np.isin(ref, cmp)[:, None] & (ref_rank[cmp] < np.arange(len(ref))[:, None])
    i, j = np.nonzero(~is_repeat)
    return ref[i], cmp[j]
