"""How ADIOS2 is set up for the original Delta's stream, where that differs from Delta's own."""

from msgspec.structs import replace

from delta.config.hops import Hop
from delta.transport.adios import parameters
from delta.transport.adios.commands import LOWEST_PRIORITY, Open


def dataman(hop: Hop, command: Open, stream: int, chunk_bytes: int) -> Open:
    """Set DataMan up for a stream without acks, in which both ends busy-wait all the time."""
    command = parameters.dataman(hop, command, stream, chunk_bytes)
    params = command.params
    if command.write:
        # Nothing is sent again, so nothing may be dropped. Closing waits out one time-out, in ms.
        params = params | {"TransportMode": "reliable", "Timeout": "1000"}
    return replace(command, params=params, niceness=LOWEST_PRIORITY)
