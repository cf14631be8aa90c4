"""The table of engines, which carry chunks from one role to the next.

To add an engine, write one module with a subclass of `delta.transport.sender.Sender` and one of
`delta.transport.receiver.Receiver`, and name the two in an entry of `ENGINES`.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class EngineSpec:
    """What the rest of Delta needs to know about one value of a hop's `engine`.

    The defaults describe an engine that writes into a folder and does not use ADIOS2.

    Attributes
    ----------
    sender, receiver
        The classes of the two ends, as "module:Class".
    has_header
        Whether the sender writes Delta's header, which says what the shot and its samples are.
        Without one, the receiver makes a header up, and a hop carries only one recorded shot.
    file_suffix
        The ending of the folder that a file engine writes, `Hop.folder`.
    can_delete_stored
        Whether a file engine obeys `delete_stored`. The config is refused if it does not.
    is_network
        Whether the ends meet at an address and a port, and not in a folder. The sender must then
        answer on that port with a `delta.transport.network.listener.Listener`, which `doctor`
        and `--watch` ask for the shot.
    streams
        For the shared sender and receiver of the network engines, the subclass of
        `delta.transport.network.streams.DataStreams` that carries the steps, as "module:Class".
    ports_per_stream
        How many ports each parallel stream takes, besides the control port.
    picks_ports
        Whether the engine chooses free ports itself, among all that a hop may use.
    listens_everywhere
        Whether the engine listens on every interface, whatever the address. Users are warned.
    helper
        The class of the helper process that each stream needs, if any, as "module:Class".
        `--watch` starts such helpers between shots; see `delta.transport.helper_pool.Helper`.
    adios_parameters
        For an engine of ADIOS2's, the function that sets it up, as "module:function".
    busy_waits
        Whether ADIOS2's reader uses a whole core while it waits, and so has to be suspended.
    needs_build_check
        Whether only an attempt to open the engine shows if ADIOS2 was built with it.
    contact_suffix
        The ending of the file through which ADIOS2's reader finds its writer, if there is one.
    """

    sender: str
    receiver: str
    has_header: bool = True
    file_suffix: str = "stream"
    can_delete_stored: bool = False
    is_network: bool = False
    streams: str = ""
    ports_per_stream: int = 0
    picks_ports: bool = False
    listens_everywhere: bool = False
    helper: str | None = None
    adios_parameters: str | None = None
    busy_waits: bool = False
    needs_build_check: bool = False
    contact_suffix: str | None = None

    @property
    def has_control_connection(self) -> bool:
        """Whether the receiver can answer the sender, on a connection beside the data."""
        return self.is_network and self.has_header


_NETWORK = EngineSpec(
    sender="delta.transport.network.sender:NetworkSender",
    receiver="delta.transport.network.receiver:NetworkReceiver",
    is_network=True,
)
_ADIOS_NETWORK = replace(
    _NETWORK,
    streams="delta.transport.network.adios_streams:AdiosStreams",
    helper="delta.transport.adios.engine:Engine",
)
_ADIOS_FILE = EngineSpec(
    sender="delta.transport.files.bp_sender:BpSender",
    # This is files.bp_receiver's class, extended to recognise a file of the original Delta.
    receiver="delta.transport.legacy.receiver:DetectingReceiver",
    file_suffix="bp",
    helper=_ADIOS_NETWORK.helper,
    adios_parameters="delta.transport.adios.parameters:bp",
)

# This engine needs no ADIOS2, and can replace any other on a hop between Delta's own roles.
BUILT_IN_ENGINE = "TCP"

ENGINES: dict[str, EngineSpec] = {
    "DataMan": replace(
        _ADIOS_NETWORK,
        ports_per_stream=2,
        adios_parameters="delta.transport.adios.parameters:dataman",
        busy_waits=True,
        needs_build_check=True,
    ),
    "SST": replace(
        _ADIOS_NETWORK,
        picks_ports=True,
        listens_everywhere=True,
        adios_parameters="delta.transport.adios.parameters:sst",
        contact_suffix=".sst",
    ),
    BUILT_IN_ENGINE: replace(_NETWORK, streams="delta.transport.network.tcp_streams:TcpStreams"),
    "BP5": _ADIOS_FILE,
    "BP4": _ADIOS_FILE,
    "HDF5": EngineSpec(
        sender="delta.transport.files.hdf5_sender:Hdf5Sender",
        receiver="delta.transport.files.hdf5_receiver:Hdf5Receiver",
        file_suffix="hdf5",
        can_delete_stored=True,
    ),
}


def _for_plain_protocol(spec: EngineSpec, adios_parameters: str | None = None) -> EngineSpec:
    return replace(
        spec,
        sender="delta.transport.legacy.sender:PlainSender",
        receiver="delta.transport.legacy.receiver:PlainReceiver",
        has_header=False,
        adios_parameters=adios_parameters or spec.adios_parameters,
    )


# These entries apply under `protocol: plain`, the original Delta's stream. A new engine needs none.
PLAIN_ENGINES = {
    "DataMan": _for_plain_protocol(ENGINES["DataMan"], "delta.transport.legacy.parameters:dataman"),
    "BP5": _for_plain_protocol(_ADIOS_FILE),
    "BP4": _for_plain_protocol(_ADIOS_FILE),
}
