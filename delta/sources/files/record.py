"""The chosen arrays of one file or of a set of files, joined into one list of channels."""

from collections.abc import Mapping, Sequence
from math import isclose
from pathlib import PurePath

from msgspec.structs import replace

from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.model.messages import join_units
from delta.model.timebase import MAX_SHIFT_SAMPLES
from delta.sources.conventions.clock import Clock, ClockFinder
from delta.sources.conventions.description import Description, describe
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.units import split_label
from delta.sources.conventions.variables import Group
from delta.sources.files.selection import DEFAULT_DATASET, QUOTES, Chosen, Selector


class Record:
    """The arrays that a source reads, checked to be of one recording.

    Parameters
    ----------
    files
        The content of each file, by its path.
    dataset
        The value of `source.dataset`.
    hints
        The other settings that say how to read the arrays.

    Attributes
    ----------
    parts
        The description of each array, in the order of the channels.
    channels, clock, n_samples
        All the arrays' channels, their common clock, and the length of the shortest.
    units, remarks
        What the header has under these names.
    """

    def __init__(
        self, files: Mapping[str, Group], dataset: str | Sequence[str] | None, hints: Hints
    ) -> None:
        self.parts: list[Description] = []
        remarks = []
        # Each array is known by the names that lead to it: folders, its file, groups and its own.
        paths: list[tuple[str, ...]] = []
        for file, root in files.items():
            path = PurePath(file)
            try:
                selector = Selector(root, hints)
                chosen = selector.choose(dataset)
                self.parts += _describe_all(chosen, hints, is_alone=len(files) == 1)
            except InputError as error:
                raise InputError(f"{path.name}: {error}" if len(files) > 1 else error) from None
            paths += [(*path.parent.parts, path.stem, *each.path) for each in chosen]
            remarks += [*root.remarks, *selector.remarks]
        labels = _labels(paths)
        self.channels = self._join_channels(labels)
        self.clock = self._common_clock(labels)
        lengths = [part.n_samples for part in self.parts]
        self.n_samples = min(lengths)
        if self.n_samples < max(lengths):
            remarks.append(
                f"the record ends with {labels[lengths.index(self.n_samples)]}, which has "
                f"{self.n_samples} samples where others have {max(lengths)}"
            )
        remarks += [remark for part in self.parts for remark in part.remarks]
        self.remarks = list(dict.fromkeys(remarks))
        self.units = join_units([part.units for part in self.parts])

    def _join_channels(self, labels: list[str]) -> Channels:
        """Return all channels. An array of one is named by its label, and others by their own."""
        if len(self.parts) == 1:
            return self.parts[0].channels
        if any(len(part.axes.channels) > 1 for part in self.parts):
            raise InputError("it has several cameras' frames: name one in source.dataset")
        pairs = list(zip(labels, self.parts, strict=True))
        if all(len(part.channels) == 1 for part in self.parts):
            joined = [replace(part.channels.streamed[0], name=label) for label, part in pairs]
        else:
            joined = [channel for part in self.parts for channel in part.channels.streamed]
            if len({channel.name for channel in joined}) < len(joined):
                joined = [
                    Channel(f"{label}.{c.name}", c.row, c.column, c.R, c.z)
                    for label, part in pairs
                    for c in part.channels.streamed
                ]
        return Channels.in_a_line(
            [c.name for c in joined], [c.R for c in joined], [c.z for c in joined]
        )

    def _common_clock(self, labels: list[str]) -> Clock:
        first = self.parts[0].clock
        for label, part in zip(labels, self.parts, strict=True):
            clock = part.clock
            is_same_rate = isclose(clock.fs, first.fs, rel_tol=MAX_SHIFT_SAMPLES / part.n_samples)
            if (
                not is_same_rate
                or abs(clock.start_s - first.start_s) * first.fs > MAX_SHIFT_SAMPLES
            ):
                raise InputError(
                    f"{label} runs at {clock.fs:.10g} Hz from {clock.start_s:.10g} s, and "
                    f"{labels[0]} at {first.fs:.10g} Hz from {first.start_s:.10g} s: choose "
                    "channels of one clock in source.dataset or source.path. If they do have one, "
                    "give source.fs and set source.time to false"
                )
        return first


def _describe_all(chosen: list[Chosen], hints: Hints, *, is_alone: bool) -> list[Description]:
    clocks = ClockFinder(hints)

    def name(each: Chosen) -> str | None:
        """Return a single channel's name. One that is merely the file's samples stays "0"."""
        is_plain = is_alone and len(chosen) == 1 and not each.scope.groups[0].is_ordered
        return None if is_plain or each.path[-1] == DEFAULT_DATASET else _bare(each.path[-1])

    return [
        describe(each.scope, hints, clocks=clocks, name=name(each), place=each.place)
        for each in chosen
    ]


def _bare(name: str) -> str:
    """Return an array's name without its unit and its quotation marks."""
    return split_label(name.strip(QUOTES))[0] or name


def _labels(paths: list[tuple[str, ...]]) -> list[str]:
    """Return a short name for each path: the last of its names that tell it from the others."""
    for tidy in (_bare, str):
        columns = [
            [tidy(path[-back]) if back <= len(path) else "" for path in paths]
            for back in range(1, max(map(len, paths)) + 1)
        ]
        differing = [column for column in columns if len(set(column)) > 1] or columns[:1]
        for count in range(1, len(differing) + 1):
            rows = zip(*reversed(differing[:count]), strict=True)
            labels = [".".join(filter(None, row)) for row in rows]
            if len(set(labels)) == len(paths):
                return labels
    return [f"{path[-1]}.{number}" for number, path in enumerate(paths)]
