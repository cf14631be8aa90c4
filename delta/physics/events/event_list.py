"""The events of a shot, as plain data that can be stored."""

from typing import Literal, get_args

from msgspec import Struct

# Raise this when the method changes, so that events that were kept are found again.
EVENTS_VERSION = 1

Kind = Literal["sawtooth", "elm", "crash"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Event(Struct, frozen=True, omit_defaults=True):
    """One crash. `Run.events` describes the fields, which are None here where they are unknown."""

    time: float
    time_error: float
    kind: Kind
    size: float
    inversion_R: float | None
    channel: str
    R: float | None
    z: float | None
    psi_n: float | None = None
    q: float | None = None


class EventList(Struct, frozen=True):
    """All events of a run.

    Attributes
    ----------
    events
        The events, in the order of time.
    unit
        The unit of their sizes.
    source
        Whether they were timed by the "samples", or by the trace of the "summary".
    has_surfaces
        Whether the run had an equilibrium, in which the events have been placed.
    """

    events: list[Event]
    unit: str
    source: str
    has_surfaces: bool = False
