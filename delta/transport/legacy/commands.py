"""What a role and its ADIOS2 helper tell each other about the original Delta's stream."""

from msgspec import Struct

PLAIN_LAYOUT = "delta.transport.legacy.steps:PlainSteps"


class PlainStep(Struct, frozen=True):
    """The description of one step, which goes between a role and its helper beside the volts."""

    variable: str
    shape: tuple[int, ...]
    stream_attrs: str | None
    number: int = 0
