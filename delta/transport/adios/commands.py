"""What a role and its ADIOS2 helper say to each other. Payloads go through shared memory."""

from msgspec import Struct

LOWEST_PRIORITY = 19


class Open(Struct, frozen=True, tag=True):
    name: str
    write: bool
    layout: str  # The class that reads and writes the steps, as "module:Class".
    params: dict[str, str] = {}
    environment: dict[str, str] = {}
    niceness: int = 0  # once it is open, for an engine that spins


class Put(Struct, frozen=True, tag=True):
    message: bytes
    nbytes: int


class Probe(Struct, frozen=True, tag=True):
    """Write a step that means nothing. A reader passes over those."""


class TuneIn(Struct, frozen=True, tag=True):
    """Wait for a probe."""


class Get(Struct, frozen=True, tag=True):
    """The reply has no message if no step comes in time."""

    within_s: float = -1.0


class Close(Struct, frozen=True, tag=True):
    pass


Command = Open | Put | Probe | TuneIn | Get | Close


class Reply(Struct, frozen=True):
    """The helper sends one when it starts, and one for each command."""

    error: str | None = None
    message: bytes | None = None
    nbytes: int = 0
    is_end: bool = False
