"""How each of ADIOS2's engines is set up, so that it loses nothing and waits for no round trip."""

from delta.config.hops import Hop
from delta.transport.addresses import resolve

# In seconds, 23 days. DataMan takes a time-out for the end of the stream.
NEVER = str(2_000_000)

Settings = dict[str, str]


def parameters(hop: Hop, stream: int, *, write: bool) -> tuple[Settings, Settings]:
    """The engine's parameters, and the environment variables that it reads."""
    if hop.engine == "DataMan":
        return _dataman(hop, stream, write), {}
    params = {} if write else {"OpenTimeoutSecs": f"{hop.settings.dead_after_s:.0f}"}
    if hop.engine != "SST":
        return params | {"BeginStepPollingFrequencySecs": "0.01"}, {}
    # The window bounds SST's queue. Preloaded, a step is sent unasked.
    params |= {"DataTransport": "WAN", "QueueLimit": "0", "SpeculativePreloadMode": "ON"}
    ports = hop.ports()
    listening = {"ADIOS2_IP": resolve(hop), "ADIOS2_PORT_RANGE": f"{ports[1]}:{ports.stop}"}
    return params, listening if write else {}


def _dataman(hop: Hop, stream: int, write: bool) -> Settings:
    params = {"IPAddress": resolve(hop), "Port": str(hop.data_port + 2 * stream), "Timeout": NEVER}
    if not write:  # a reader is told the mode
        return params
    if hop.is_plain:  # it has no acks; and it is closed, which waits out one time-out, in ms
        return params | {"TransportMode": "reliable", "Timeout": "1000"}
    # "reliable" sends one step a round trip. What this one drops is noticed, and sent again.
    return params | {"TransportMode": "fast"}
