"""The description of a step of the original Delta, as a role and its ADIOS2 helper exchange it."""

from msgspec import Struct

PLAIN_LAYOUT = "delta.transport.legacy.steps:PlainSteps"


class PlainStep(Struct, frozen=True):
    """One step's variable name, shape, JSON attributes and number. Its volts go separately."""

    variable: str
    shape: tuple[int, ...]
    stream_attrs: str | None
    number: int = 0
