"""A config's hops, with their defaults filled in."""

from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from delta.config.hop_settings import PORTS_PER_HOP, HopSettings
from delta.config.placement import RolePlacement
from delta.config.senders import FIRST_PORTS, default_port, sender_number
from delta.config.settings import Config
from delta.config.source_settings import SourceSettings


class Hop(Struct, frozen=True):
    key: Literal["transport", "relay"]
    settings: HopSettings
    port: int = FIRST_PORTS["transport"]
    stem: str = "stream"
    # The receiver's own, for the original Delta's stream, which says too little of itself.
    source: SourceSettings = SourceSettings(kind="live")
    is_only: bool = False
    max_bytes: float = 20e9  # in the folder of a file engine that deletes
    sender: str | None = None  # if it is one of several
    sender_number: int = 0
    sending: RolePlacement = RolePlacement()
    receiving: RolePlacement = RolePlacement()

    @property
    def engine(self) -> str:
        return self.settings.engine

    @property
    def is_network(self) -> bool:
        return self.engine in ("DataMan", "SST")

    @property
    def is_plain(self) -> bool:
        return self.settings.protocol == "plain"

    @property
    def address(self) -> str:
        return self.settings.params.address

    @property
    def data_port(self) -> int:
        """The control connection, if there is one, has `port` itself."""
        return self.port if self.is_plain else self.port + 1

    @property
    def min_streams(self) -> int:
        return 1 if self.settings.streams == "auto" else self.settings.streams

    def ports(self, n_streams: int | None = None) -> range:
        """Those that it takes. SST picks free ones among all that a hop may use."""
        if self.engine == "SST":
            return range(self.port, self.port + PORTS_PER_HOP)
        return range(self.port, self.data_port + 2 * (n_streams or self.min_streams))

    @property
    def file(self) -> Path:
        """What a file engine writes."""
        suffix = "hdf5" if self.engine == "HDF5" else "bp"
        return Path(self.settings.path or "streams", f"{self.stem}.{self.key}.{suffix}")

    @property
    def other_files(self) -> list[Path]:
        """With the original's configs, a processor cannot tell whether a middleman feeds it."""
        return [self.file.with_name(f"{self.stem}.relay.bp")] if self.is_only else []

    def __str__(self) -> str:
        file = self.file.parent if self.is_plain else self.file
        return f"{self.engine} at {f'{self.address}:{self.port}' if self.is_network else file}"


def stream_stem(config: Config) -> str:
    """What a stream's files and spools are named after."""
    of_source = Path(config.source.path).stem or "live"
    stem = of_source if config.shot is None else f"shot-{config.shot}"
    return f"{stem}.{config.sender}" if config.sender else stem


def hops(config: Config) -> list[Hop]:
    """The hop that leaves the generator and, if there is one, the hop that leaves the middleman."""
    first, second, placement = config.transport, config.relay, config.placement
    hop = partial(
        Hop,
        stem=stream_stem(config),
        source=config.source,
        max_bytes=config.spool.max_gb * 1e9,
        sender=config.sender,
        sender_number=sender_number(config),
    )
    found = [
        hop(
            *("transport", first, first.params.port or default_port(config, "transport")),
            is_only=not second,
            sending=placement.generator,
            receiving=placement.middleman if second else placement.processor,
        )
    ]
    if second:
        port = second.params.port or default_port(config, "relay")
        found.append(
            hop("relay", second, port, sending=placement.middleman, receiving=placement.processor)
        )
    return found
