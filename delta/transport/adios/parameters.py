"""How each of ADIOS2's engines is set up, so that it loses nothing and waits for no round trip."""

from delta.config.hops import Hop
from delta.transport.adios.commands import LOWEST_PRIORITY, Open
from delta.transport.network.addresses import resolve
from delta.transport.wire import MAX_MESSAGE_BYTES

# In seconds, 23 days. DataMan takes a time-out for the end of the stream.
NEVER = str(2_000_000)
# It spins only while a step is due, and must not wait its turn among the threads that always do.
READERS_NICENESS = 10
SPARE_BYTES = 2**20  # for a chunk's message, its seals and DataMan's own words


def opening(hop: Hop, name: str, stream: int, chunk_bytes: int, *, write: bool) -> Open:
    if hop.engine == "DataMan":
        return _dataman(hop, name, stream, chunk_bytes, write)
    params = {} if write else {"OpenTimeoutSecs": f"{hop.settings.dead_after_s:.0f}"}
    if hop.engine != "SST":
        return Open(name, write, params | {"BeginStepPollingFrequencySecs": "0.01"})
    # The window bounds SST's queue. Preloaded, a step is sent unasked.
    params |= {"DataTransport": "WAN", "QueueLimit": "0", "SpeculativePreloadMode": "ON"}
    ports = hop.ports()
    listening = {"ADIOS2_IP": resolve(hop), "ADIOS2_PORT_RANGE": f"{ports[1]}:{ports.stop}"}
    return Open(name, write, params, listening if write else {})


def _dataman(hop: Hop, name: str, stream: int, chunk_bytes: int, write: bool) -> Open:
    params = {"IPAddress": resolve(hop), "Port": str(hop.data_port + 2 * stream), "Timeout": NEVER}
    if not write:  # a reader is told the mode
        # It fills a buffer of this size at once, by default 128 MiB.
        params["MaxStepBufferSize"] = str(max(chunk_bytes, MAX_MESSAGE_BYTES // 2) + SPARE_BYTES)
        return Open(
            name, write, params, niceness=LOWEST_PRIORITY if hop.is_plain else READERS_NICENESS
        )
    if hop.is_plain:  # it has no acks; and it is closed, which waits out one time-out, in ms
        params |= {"TransportMode": "reliable", "Timeout": "1000"}
        return Open(name, write, params, niceness=LOWEST_PRIORITY)
    # "reliable" sends one step a round trip. What this one drops is noticed, and sent again.
    return Open(name, write, params | {"TransportMode": "fast"})
