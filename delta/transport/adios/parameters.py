"""How each of ADIOS2's engines is set up, so that it loses nothing and waits for no round trip.

The table of engines names these functions. Each completes the command that opens a helper's stream,
given the hop, the number of that stream among the hop's, and the bytes of the longest chunk.
"""

from msgspec.structs import replace

from delta.config.hops import Hop
from delta.transport.addresses import resolve
from delta.transport.adios.commands import Open
from delta.transport.wire import MAX_MESSAGE_BYTES

# This is 23 days, in seconds. DataMan would take a time-out for the end of the stream.
ENDLESS_TIMEOUT = str(2_000_000)
# A reader runs only while a step is due, so it ranks above the threads that always busy-wait.
READER_NICENESS = 10
OVERHEAD_BYTES = 2**20  # This is for a chunk's message, the encryption tags and DataMan's metadata.


def bp(hop: Hop, command: Open, stream: int, chunk_bytes: int) -> Open:
    """Set up a BP file, which a reader follows while it is being written."""
    params = _open_timeout(hop, command) | {"BeginStepPollingFrequencySecs": "0.01"}
    return replace(command, params=params)


def sst(hop: Hop, command: Open, stream: int, chunk_bytes: int) -> Open:
    """Set up SST over TCP, with its writer on the hop's address and ports."""
    params = _open_timeout(hop, command)
    # Delta's window bounds SST's queue. With preloading, a step is sent before it is asked for.
    params |= {"DataTransport": "WAN", "QueueLimit": "0", "SpeculativePreloadMode": "ON"}
    ports = hop.ports()
    listening = {"ADIOS2_IP": resolve(hop), "ADIOS2_PORT_RANGE": f"{ports[1]}:{ports.stop}"}
    return replace(command, params=params, environment=listening if command.write else {})


def dataman(hop: Hop, command: Open, stream: int, chunk_bytes: int) -> Open:
    """Set up DataMan on the stream's two ports. A reader learns the mode from its writer."""
    port = hop.data_port + hop.spec.ports_per_stream * stream
    params = {"IPAddress": resolve(hop), "Port": str(port), "Timeout": ENDLESS_TIMEOUT}
    if command.write:
        # "reliable" sends one step a round trip. What "fast" drops is noticed, and sent again.
        return replace(command, params=params | {"TransportMode": "fast"})
    # A reader fills a buffer of this size at once, by default 128 MiB.
    params["MaxStepBufferSize"] = str(max(chunk_bytes, MAX_MESSAGE_BYTES // 2) + OVERHEAD_BYTES)
    return replace(command, params=params, niceness=READER_NICENESS)


def _open_timeout(hop: Hop, command: Open) -> dict[str, str]:
    return {} if command.write else {"OpenTimeoutSecs": f"{hop.settings.dead_after_s:.0f}"}
