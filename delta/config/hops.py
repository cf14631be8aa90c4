"""The hops of a config: its links from the generator, through any middleman, to the processor."""

from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from delta.config.hop_settings import MAX_STREAMS, PORTS_PER_HOP, HopSettings
from delta.config.placement import RolePlacement
from delta.config.senders import FIRST_PORTS, default_port, sender_number
from delta.config.settings import Config
from delta.config.source_settings import SourceSettings
from delta.registry.engines import EngineSpec


class Hop(Struct, frozen=True):
    """One connection between two roles, with everything that its sender and receiver need.

    Attributes
    ----------
    key, settings
        The name of the hop's section in the config, and that section.
    port
        The first of a network hop's ports.
    name_prefix
        The first part of the name of a file engine's folder.
    source
        The receiver's `source` section. The original Delta's stream says too little without it.
    is_only_hop
        Whether the config has no middleman.
    max_bytes
        The size limit of a file engine's folder under `delete_stored`.
    sender, sender_number
        The sender's name and position, if the config has several senders.
    n_receivers, receiver_number
        How many receivers share the stream, and which of them this end is or serves.
    sender_placement, receiver_placement
        The CPU placement of the roles at the two ends.
    """

    key: Literal["transport", "relay"]
    settings: HopSettings
    port: int = FIRST_PORTS["transport"]
    name_prefix: str = "stream"
    source: SourceSettings = SourceSettings(kind="live")
    is_only_hop: bool = False
    max_bytes: float = 20e9
    sender: str | None = None
    sender_number: int = 0
    n_receivers: int = 1
    receiver_number: int = 0
    sender_placement: RolePlacement = RolePlacement()
    receiver_placement: RolePlacement = RolePlacement()

    @property
    def engine(self) -> str:
        """The engine's name, as the table of engines spells it."""
        return self.settings.engine

    @property
    def spec(self) -> EngineSpec:
        """The engine's traits, and the classes of its two ends."""
        return self.settings.spec

    @property
    def is_network(self) -> bool:
        """Whether the ends meet at an address, and not in a folder."""
        return self.spec.is_network

    @property
    def address(self) -> str:
        """The sender's IP address or host name."""
        return self.settings.params.address

    @property
    def data_port(self) -> int:
        """The first port for data. A control connection, if there is one, takes `port` itself."""
        first = self.port + 1 if self.spec.has_control_connection else self.port
        return first + self.spec.ports_per_stream * self.max_streams * self.receiver_number

    @property
    def max_streams(self) -> int:
        """The number of parallel streams for which each receiver has ports."""
        return MAX_STREAMS // self.n_receivers

    @property
    def min_streams(self) -> int:
        """The number of parallel streams, or 1 under `streams: auto`."""
        return 1 if self.settings.streams == "auto" else self.settings.streams

    def ports(self, n_streams: int | None = None) -> range:
        """Return the ports that the hop may take, by default with `min_streams` streams."""
        if self.spec.picks_ports:
            return range(self.port, self.port + PORTS_PER_HOP)
        last = replace(self, receiver_number=self.n_receivers - 1)
        n_streams = min(n_streams or self.min_streams, self.max_streams)
        return range(self.port, last.data_port + self.spec.ports_per_stream * n_streams)

    @property
    def folder(self) -> Path:
        """The folder that a file engine writes."""
        name = f"{self.name_prefix}.{self.key}.{self.spec.file_suffix}"
        return Path(self.settings.path or "streams", name)

    def __str__(self) -> str:
        # A stream without a header has a name of its writer's choice, so only its folder is known.
        folder = self.folder if self.spec.has_header else self.folder.parent
        place = f"{self.address}:{self.port}" if self.is_network else folder
        return f"{self.engine} at {place}"


def stream_name_prefix(config: Config) -> str:
    """Return the first part of the names of a stream's files and spools."""
    source_stem = Path(config.source.path).stem or "live"
    stem = source_stem if config.shot is None else f"shot-{config.shot}"
    return ".".join(filter(None, [stem, config.diagnostic, config.sender]))


def chain_roles(config: Config) -> list[str]:
    """Return the names of the roles that a chunk passes, in order. A hop joins each to the next."""
    return ["generator", "middleman", "processor"] if config.relay else ["generator", "processor"]


def hops(config: Config) -> list[Hop]:
    """Return the hop that leaves the generator, and the one that leaves the middleman if any."""
    first = config.transport
    second = config.relay
    placement = config.placement
    make_hop = partial(
        Hop,
        name_prefix=stream_name_prefix(config),
        source=config.source,
        max_bytes=config.spool.max_gb * 1e9,
        sender=config.sender,
        sender_number=sender_number(config),
    )
    result = [
        make_hop(
            "transport",
            first,
            first.params.port or default_port(config, "transport"),
            is_only_hop=not second,
            sender_placement=placement.generator,
            receiver_placement=placement.middleman if second else placement.processor,
        )
    ]
    if second:
        port = second.params.port or default_port(config, "relay")
        result.append(
            make_hop(
                "relay",
                second,
                port,
                sender_placement=placement.middleman,
                receiver_placement=placement.processor,
            )
        )
    number = config.receiver or 0
    result[-1] = replace(result[-1], n_receivers=config.receivers, receiver_number=number)
    return result
