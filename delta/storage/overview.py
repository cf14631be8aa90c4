"""A run's overview: all that a list of runs shows of it, small enough to read by the thousand."""

from msgspec import Struct

from delta.storage.ledger import Fate
from delta.storage.record import RunReference, State

# A store's own notes on what a run consists of, by which it later sees that a part has gone.
Inventory = dict[str, list[int]]


class Basis(Struct, frozen=True):
    """What modes and events were found from. They are out of date once either part has changed.

    Attributes
    ----------
    method : str
        The versions of the detectors.
    ledger : str
        A checksum of the run's length and of its ledger's entries.
    """

    method: str
    ledger: str


class Found(Struct, frozen=True):
    """A run's modes and events in brief. Pick-up and harmonics do not count as modes.

    Attributes
    ----------
    basis : Basis
        What they were found from.
    n_modes : int
        The number of modes.
    bands_hz : list of (float, float)
        The frequencies that any mode has passed through, as ranges that do not overlap.
    strongest_hz, locked_at_s : float or None
        The strongest mode's frequency, and the first time at which any mode locked.
    events : dict of str to int
        The number of events of each kind.
    """

    basis: Basis
    n_modes: int
    bands_hz: list[tuple[float, float]]
    strongest_hz: float | None
    locked_at_s: float | None
    events: dict[str, int]


class Overview(Struct, frozen=True, kw_only=True):
    """The main facts of a run that had ended and showed no damage.

    They hold for as long as the run has this `state` and agrees with this `inventory`. `found` is
    None if no modes and events are stored. The other attributes are as in the `Record`.
    """

    started: float
    shot: int | None
    analyses: list[str]
    keeps_samples: bool
    holder: RunReference | None
    counts: dict[Fate, int]
    state: State
    inventory: Inventory
    found: Found | None = None
