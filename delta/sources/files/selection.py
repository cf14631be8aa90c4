"""Finds the arrays that `source.dataset` names: one, a list, a pattern or a group of them."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

from delta.errors import InputError, suggest
from delta.runtime.path_patterns import natural_order
from delta.sources.conventions.axes import must_be_time
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.roles import role_of
from delta.sources.conventions.variables import Group, Scope, Variable, is_time
from delta.sources.conventions.vectors import TimeVector

DEFAULT_DATASET = "data"
# HDF5's links can form a circle.
MAX_DEPTH = 16
MAX_LISTED = 10_000
# Some of DIII-D's exports have quotation marks in their datasets' names.
QUOTES = "\"'"


class Chosen(NamedTuple):
    """An array of samples in a file.

    Attributes
    ----------
    path
        The names that lead to it from the file's root.
    scope
        The array, with what lies around it.
    place
        If it is one of the channels in its group: its number among them, and how many there are.
    """

    path: tuple[str, ...]
    scope: Scope
    place: tuple[int, int] | None = None


class Selector:
    """Chooses among the arrays of one file.

    Attributes
    ----------
    remarks
        What a user should check, as sentences.
    """

    def __init__(self, root: Group, hints: Hints) -> None:
        self._root = root
        self._hints = hints
        self._signals: dict[Group, dict[str, Variable]] = {}
        self._numbers: dict[Group, dict[Variable, int]] = {}
        self.remarks: list[str] = []

    def choose(self, dataset: str | Sequence[str] | None) -> list[Chosen]:
        """Return the arrays that `dataset` names. Without it, the file must leave no choice."""
        if dataset is None:
            return self._by_default()
        names = [dataset] if isinstance(dataset, str) else dataset
        chosen = [each for name in names for each in self._named(name)]
        if len({each.path for each in chosen}) < len(chosen):
            raise InputError("source.dataset names an array twice: list each once")
        if len(chosen) == 1 and chosen[0].path[-1] == DEFAULT_DATASET:
            return [chosen[0]._replace(place=None)]
        return chosen

    def _by_default(self) -> list[Chosen]:
        """Return the array "data", or else the only array of samples, or the only group of them."""
        default = self._root.get(DEFAULT_DATASET)
        is_column = isinstance(default, Variable) and self._root.is_ordered
        if default is not None and not is_column:
            return self.choose(DEFAULT_DATASET)
        arrays = self._all_signals().items()
        largest = max((member.size for _, member in arrays), default=0)
        tables = [(path, member) for path, member in arrays if not member.is_vector]
        folders = {path[:-1] for path, _ in arrays}
        if len(tables) == 1 and tables[0][1].size == largest:
            return [self._chosen(tables[0][0])]
        if not tables and len(folders) == 1:
            return self.choose("/".join(folders.pop()) or "/")
        raise self._no_such_array(DEFAULT_DATASET)

    def _named(self, name: str) -> list[Chosen]:
        path = (name,) if name in self._root.members else tuple(filter(None, name.split("/")))
        member = self._root.get(name)
        if isinstance(member, Variable):
            return [self._chosen(path)]
        if isinstance(member, Group):
            return self._in_group(path, member)
        matches = [self._chosen(match) for match in self._matching(self._root, path)]
        if not matches:
            raise self._no_such_array(name)
        return matches

    def _in_group(self, path: tuple[str, ...], group: Group) -> list[Chosen]:
        """Return a group's channels, or those of its subgroups if each has one."""
        arrays = self._signals_of(group).items()
        _require_links(group, "*")
        tables = [key for key, member in arrays if not member.is_vector]
        if len(tables) > 1:
            raise InputError(
                "it has several arrays of samples: name one in source.dataset; "
                f"{suggest('', ['/'.join((*path, key)) for key in tables])}"
            )
        if tables:
            return [self._chosen((*path, tables[0]))]
        channels = self._channels_of(group)
        if left_out := [key for key, member in arrays if member not in channels]:
            self.remarks.append(
                f"{', '.join(left_out[:4])}{' and others' * (len(left_out) > 4)} left out, for "
                "another length than the channels': source.dataset can list any arrays"
            )
        if channels:
            return [self._chosen((*path, key)) for key, member in arrays if member in channels]
        inner = [
            (*path, key, name)
            for key, subgroup in _in_order(group)
            if isinstance(subgroup, Group)
            for name, member in subgroup.members.items()
            if member in self._channels_of(subgroup)
        ]
        if inner and len({each[:-1] for each in inner}) == len(inner):
            return [self._chosen(each) for each in inner]
        raise self._no_such_array("/".join((*path, "*")))

    def _chosen(self, path: tuple[str, ...]) -> Chosen:
        groups = [self._root]
        for name in path[:-1]:
            group = groups[-1].get(name)
            assert isinstance(group, Group)
            groups.append(group)
        samples = groups[-1].get(path[-1])
        assert isinstance(samples, Variable)
        numbers = self._channels_of(groups[-1]) if samples.is_vector else {}
        place = (numbers[samples], len(numbers)) if samples in numbers else None
        return Chosen((*path[:-1], samples.name), Scope(samples, groups[::-1]), place)

    def _channels_of(self, group: Group) -> dict[Variable, int]:
        """Return the numbers of a group's vectors as long as its time, or else as the longest."""
        if group not in self._numbers:
            vectors = [each for each in self._signals_of(group).values() if each.is_vector]
            sizes = {vector.size for vector in vectors}
            timed = sizes & {time.size for time in group.by_role.get("time", ())}
            size = max(timed or sizes, default=0)
            channels = (vector for vector in vectors if vector.size == size)
            self._numbers[group] = {vector: number for number, vector in enumerate(channels)}
        return self._numbers[group]

    def _signals_of(self, group: Group) -> dict[str, Variable]:
        """Return a group's arrays of numbers that are not times, names, positions or the like."""
        if group not in self._signals:
            arrays = {key: each for key, each in _in_order(group) if isinstance(each, Variable)}
            longest = max((n for each in arrays.values() for n in each.shape), default=0)
            self._signals[group] = {
                key: each for key, each in arrays.items() if self._is_signal(each, longest)
            }
        return self._signals[group]

    def _is_signal(self, array: Variable, longest: int) -> bool:
        """Judge one array. `longest` is the length of the longest axis in its group."""
        dtype = array.values.dtype
        is_coordinate = [dim.rpartition("/")[2] for dim in array.dims] == [array.name]
        if array.size < 2 or is_coordinate or not (dtype.kind in "iufc" or dtype.names):
            return False
        name = array.name.lower()
        if name == str(self._hints.time).rpartition("/")[2].lower() or re.fullmatch(
            "(.*_)?mask", name
        ):
            return False
        if is_time(array):
            is_axis = array.is_vector and array.is_numeric and TimeVector(array).rises
            return not (is_axis or must_be_time(array))
        # A signal may be called z too, as a field's vertical part is. It is then a long vector.
        is_long = array.is_vector and array.size == longest
        role = role_of(array.name)
        return role is None or (role in ("R", "z", "names") and is_long)

    def _all_signals(self) -> dict[tuple[str, ...], Variable]:
        groups = islice(_groups(self._root), MAX_LISTED)
        return {
            (*path, key): each
            for path, group in groups
            for key, each in self._signals_of(group).items()
        }

    def _matching(self, group: Group, pattern: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """Yield the paths of the signals that match a pattern, name by name."""
        members = _in_order(group) if pattern else []
        _require_links(group, pattern[0] if pattern else "")
        for name, member in members:
            if fnmatchcase(name.strip(QUOTES), pattern[0]) or fnmatchcase(name, pattern[0]):
                if isinstance(member, Group):
                    yield from ((name, *path) for path in self._matching(member, pattern[1:]))
                elif len(pattern) == 1 and name in self._signals_of(group):
                    yield (name,)

    def _no_such_array(self, name: str) -> InputError:
        names = ["/".join(path) for path in self._all_signals()]
        if not names:
            return InputError("it has no samples: check source.path")
        return InputError(f"it has no array {name!r}: set source.dataset; {suggest(name, names)}")


def _require_links(group: Group, pattern: str) -> None:
    """Refuse a pattern that matches a broken link in a listed group, as a channel is missing."""
    for name, target in group.broken_links.items():
        if fnmatchcase(name, pattern):
            raise InputError(
                f"{name} links to {target}, which is missing: copy that beside this file, or list "
                "the other arrays in source.dataset"
            )


def _in_order(group: Group) -> list[tuple[str, Variable | Group]]:
    members = list(group.members.items())
    return members if group.is_ordered else sorted(members, key=lambda m: natural_order(m[0]))


def _groups(group: Group, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Group]]:
    """Yield a group and all below it, each with its path."""
    yield path, group
    for name, member in _in_order(group):
        if isinstance(member, Group) and len(path) < MAX_DEPTH:
            yield from _groups(member, (*path, name))
