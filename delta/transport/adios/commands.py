"""The messages between a role and its ADIOS2 helper process. Payloads use shared memory."""

from msgspec import Struct

LOWEST_PRIORITY = 19


class Open(Struct, frozen=True, tag=True):
    """The command to open a stream, with ADIOS2's `params` and environment variables."""

    name: str
    write: bool
    layout: str  # This names the class that reads and writes the steps, as "module:Class".
    params: dict[str, str] = {}
    environment: dict[str, str] = {}
    niceness: int = 0  # This lowers the priority of an engine that busy-waits, once it is open.


class Put(Struct, frozen=True, tag=True):
    """The command to write a step with `message` and the first `nbytes` of the shared memory."""

    message: bytes
    nbytes: int


class Probe(Struct, frozen=True, tag=True):
    """The command to write an empty step, which only shows a reader that steps get through."""


class AwaitProbe(Struct, frozen=True, tag=True):
    """The command to wait until a probe step arrives."""


class Get(Struct, frozen=True, tag=True):
    """The command to read a step. The reply has no message if none comes within `timeout_s`."""

    timeout_s: float = -1.0


class Skip(Struct, frozen=True, tag=True):
    """The command to pass over a step of a file, without reading its data."""


class Close(Struct, frozen=True, tag=True):
    """The command to close the stream."""


Command = Open | Put | Probe | AwaitProbe | Get | Skip | Close


class Reply(Struct, frozen=True):
    """The helper's answer to a command. It also sends one when it has started."""

    error: str | None = None
    message: bytes | None = None
    nbytes: int = 0
    is_end: bool = False
