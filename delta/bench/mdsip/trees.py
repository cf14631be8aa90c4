"""The shots that the stand-in server holds. They may be written while clients read them."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Signal(NamedTuple):
    """Samples with their times and units. Without times, the dimension counts the samples."""

    samples: NDArray[Any]
    times: NDArray[Any] | None = None
    unit: str = ""
    time_unit: str = ""


@dataclass
class Node:
    """A node, which is empty, or has one record, or has segments.

    Attributes
    ----------
    time_inserted
        When it was last written, in units of 100 ns.
    n_unfilled
        The number of samples that the last segment has room for and still lacks.
    """

    record: Any = None
    segments: list[Signal] = field(default_factory=list)
    time_inserted: int = 0
    n_unfilled: int = 0


class Pulse:
    """One shot of one tree. A node is known by its tag, or by its full path."""

    def __init__(self, tree: str, shot: int) -> None:
        self.tree = tree.upper()
        self.shot = shot
        self._nodes: dict[str, Node] = {}

    def find(self, name: str) -> Node | None:
        """Return a node, or None if the tree has none of this name."""
        return self._nodes.get(self._key(name))

    def add(self, name: str) -> Node:
        """Return a node, which is added empty if it is new."""
        return self._nodes.setdefault(self._key(name), Node())

    def put(self, name: str, record: Any) -> None:
        """Replace all that a node has by a signal, an array, a number or text."""
        self._nodes[self._key(name)] = Node(record, time_inserted=_now())

    def append(self, name: str, segment: Signal, n_unfilled: int = 0) -> None:
        """Add a segment to a node, or replace its last if that had room left."""
        node = self.add(name)
        full = node.segments[:-1] if node.n_unfilled else node.segments
        self._nodes[self._key(name)] = Node(None, [*full, segment], _now(), n_unfilled)

    def _key(self, name: str) -> str:
        return name.upper().replace(f"\\{self.tree}::", "\\")


class Trees:
    """All that a server holds.

    Attributes
    ----------
    pulses
        The pulses of each tree, by shot.
    current_shots
        The current shot of each tree that has one.
    points
        DIII-D's signals, which are in no tree, by name and shot.
    """

    def __init__(self) -> None:
        self.pulses: dict[str, dict[int, Pulse]] = {}
        self.current_shots: dict[str, int] = {}
        self.points: dict[tuple[str, int], Signal] = {}

    def create_pulse(self, tree: str, shot: int) -> Pulse:
        """Add a shot without nodes to a tree, and make it the current one."""
        pulse = Pulse(tree, shot)
        self.pulses.setdefault(pulse.tree, {})[shot] = pulse
        self.current_shots[pulse.tree] = shot
        return pulse


def _now() -> int:
    return time.time_ns() // 100
