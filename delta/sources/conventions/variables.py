"""Labelled arrays in groups, which is the form that every file format is brought into."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Protocol

import numpy as np

from delta.sources.conventions.roles import UNITS, Role, mentions_time, role_of
from delta.sources.conventions.units import as_text, squash, stated_unit


class Sliceable(Protocol):
    """An array that may stay in its file until it is indexed. A NumPy array is one too.

    The index is ``...``, a slice, or a tuple with a slice for each axis. No slice has a step.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""

    def __getitem__(self, key: Any) -> Any: ...


@dataclass(eq=False)
class Variable:
    """An array with what its file says about it.

    Attributes
    ----------
    name
        Its name within its group.
    values
        The values as they are stored, and so perhaps packed.
    dims
        The name of each axis, if the file has such names. An unnamed axis has empty text.
    attrs
        Its attributes.
    chunks
        The shape of the pieces that are stored as one, if each read has a cost of its own. Reads
        are then few, large, and aligned with these pieces.
    is_compressed
        Whether it lies in the record's own file, and is decompressed at every read.
    is_column_major
        Whether the program that wrote it shows its axes in the reverse order. A user may then mean
        either order, so the longer of two axes is the time.
    """

    name: str
    values: Sliceable
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: tuple[int, ...] | None = None
    is_compressed: bool = False
    is_column_major: bool = False

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self.values.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """Whether all values lie along one axis. In MATLAB a vector has a second, of length 1."""
        return self.size in self.shape

    @property
    def is_numeric(self) -> bool:
        """Whether it holds integers or real numbers."""
        return self.values.dtype.kind in "iuf"

    def load(self) -> np.ndarray[Any, Any]:
        """Return all values as they are stored."""
        return np.asanyarray(self.values[...])


class Group:
    """Variables and other groups by name, with attributes.

    Parameters
    ----------
    members
        The variables and groups, or a function that lists them when they are first needed.
    attrs
        The group's attributes.
    is_ordered
        Whether the members' order is their writer's choice, as that of a table's columns is.
    remarks
        What is amiss with the file, as sentences.
    broken_links
        The target of each link that leads nowhere, once the members have been listed.
    """

    def __init__(
        self,
        members: "Members | Callable[[], Members]",
        attrs: Mapping[str, Any] | None = None,
        *,
        is_ordered: bool = False,
        remarks: Sequence[str] = (),
        broken_links: Mapping[str, str] | None = None,
    ) -> None:
        self._members = members
        self.attrs = attrs or {}
        self.is_ordered = is_ordered
        self.remarks = remarks
        self.broken_links = {} if broken_links is None else broken_links

    @classmethod
    def of(cls, arrays: Mapping[str, Any], attrs: Mapping[str, Any] | None = None) -> "Group":
        """Return a group of arrays that have nothing but their names."""
        return cls({name: Variable(name, values) for name, values in arrays.items()}, attrs)

    @classmethod
    def from_paths(cls, variables: Mapping[str, Variable], attrs: Mapping[str, Any]) -> "Group":
        """Return the tree of groups that paths such as "scope/CH1" describe."""
        members: dict[str, Variable | Group] = {}
        for name in dict.fromkeys(path.partition("/")[0] for path in variables):
            members[name] = variables.get(name) or cls.from_paths(
                below(name, variables), below(name, attrs)
            )
        return cls(members, {key: value for key, value in attrs.items() if "/" not in key})

    @cached_property
    def members(self) -> "Members":
        """The variables and groups by name."""
        return self._members() if callable(self._members) else self._members

    @cached_property
    def variables(self) -> list[Variable]:
        """The variables, followed by the attributes in the same form."""
        own = [member for member in self.members.values() if isinstance(member, Variable)]
        values = ((str(name), _as_array(value)) for name, value in self.attrs.items())
        return own + [Variable(name, value) for name, value in values if value.size]

    @cached_property
    def by_role(self) -> Mapping[Role | None, list[Variable]]:
        """The same by what their names suggest. An exact spelling comes before the others."""
        found = defaultdict(list)
        exact = ("fs", "time", "names", "R", "z")
        for variable in sorted(self.variables, key=lambda each: each.name not in exact):
            found["time" if is_time(variable) else role_of(variable.name)].append(variable)
        return found

    @cached_property
    def by_squashed_name(self) -> Mapping[str, Variable]:
        """The same by their names without case and punctuation."""
        return {squash(variable.name): variable for variable in reversed(self.variables)}

    def get(self, path: str) -> "Variable | Group | None":
        """Return the member at a path such as "scope/CH1", or None.

        Letter case matters only where two names differ by it alone.
        """
        if path in self.members:
            return self.members[path]
        name, _, rest = path.strip("/").partition("/")
        if name in ("", "."):
            return self.get(rest) if rest else self
        alike = [key for key in self.members if key.lower() == name.lower()]
        member = self.members.get(alike[0] if len(alike) == 1 else name)
        if not rest:
            return member
        return member.get(rest) if isinstance(member, Group) else None


Members = Mapping[str, Variable | Group]


class Scope:
    """What can describe an array: its own attributes, its group, and the groups above that.

    `groups` run from the array's own group up to the root.
    """

    def __init__(self, samples: Variable, groups: Sequence[Group]) -> None:
        self.samples = samples
        self.groups = groups
        self._levels = [Group({}, samples.attrs), *groups]

    def with_role(self, role: Role) -> Iterator[tuple[int, Variable]]:
        """Yield the variables that may have a role, the nearest first, each with its distance.

        The distance is 0 for the array's own attributes, and 1 for what lies in its group.
        """
        for distance, level in enumerate(self._levels):
            for variable in level.by_role.get(role, ()):
                if variable is not self.samples:
                    yield distance, variable

    def find(self, path: str) -> Variable | None:
        """Return the nearest variable at this path from one of the groups, or None."""
        groups = self.groups[-1:] if path.startswith("/") else self.groups
        members = (group.get(path) for group in groups)
        return next((member for member in members if isinstance(member, Variable)), None)

    def named(self, *names: str) -> Variable | None:
        """Return the nearest variable or attribute with one of these names, however it is spelt."""
        found = (
            level.by_squashed_name.get(squash(name)) for level in self._levels for name in names
        )
        return next(filter(None, found), None)

    def unit_of(self, variable: Variable, role: Role | None) -> str:
        """Return the unit that is stated for a variable, with it or beside it, or empty text."""
        if unit := stated_unit(variable.name, variable.attrs, UNITS[role] if role else None):
            return unit
        stems = [variable.name, *_UNIT_STEMS.get(role, ())]
        beside = self.named(*(stem + word for stem in stems for word in ("units", "unit")))
        is_text = beside and beside.size == 1 and not beside.is_numeric
        return as_text(beside.load()) if beside and is_text else ""


# An attribute such as "length_unit" states the unit of several variables.
_UNIT_STEMS: dict[Role | None, tuple[str, ...]] = {
    None: ("", "y"),
    "time": ("time", "t"),
    "interval": ("time", "t"),
    "start": ("time", "t"),
    "R": ("length", "position"),
    "z": ("length", "position"),
}


def is_time(variable: Variable) -> bool:
    """Return whether a variable's name, type or attributes say that it holds times."""
    marks = [as_text(variable.attrs.get(key, "")).lower() for key in ("axis", "standard_name")]
    is_marked = marks[0] == "t" or marks[1] == "time"
    return is_marked or mentions_time(variable.name) or variable.values.dtype.kind in "mM"


def below(name: str, by_path: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries whose paths lead through `name`, by the rest of their paths."""
    start = f"{name}/"
    return {
        path.removeprefix(start): each for path, each in by_path.items() if path.startswith(start)
    }


def _as_array(value: Any) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(value)
    except ValueError:  # JSON's lists may be ragged.
        return np.empty(0)
