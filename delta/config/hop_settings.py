"""The settings of a hop: the sections `transport` and `relay`."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, field

from delta.config.section import Seconds, Section
from delta.registry.engines import ENGINES, PLAIN_ENGINES, EngineSpec

if TYPE_CHECKING:
    EngineName = str
else:  # A Literal gives the error messages and the schema their list of choices.
    EngineName = Literal[*ENGINES]

SECRET_VARIABLE = "DELTA_SECRET"
PORTS_PER_HOP = 100
MAX_STREAMS = 48  # Each stream takes two of the hop's ports.
MAX_RECEIVERS = MAX_STREAMS


class HopParams(Section, frozen=True, kw_only=True):
    """The address and the first port on which a network hop's sender listens."""

    address: str = field(name="IPAddress", default="127.0.0.1")
    port: Annotated[int, Meta(ge=1, le=65536 - PORTS_PER_HOP)] | None = field(
        name="Port", default=None
    )


class HopSettings(Section, frozen=True, kw_only=True):
    """How chunks travel from one role to the next: the engine, its limits and its security."""

    engine: EngineName = "DataMan"
    protocol: Literal["delta", "plain"] = "delta"
    params: HopParams = HopParams()
    path: str | None = None
    streams: Annotated[int, Meta(ge=1, le=MAX_STREAMS)] | Literal["auto"] = "auto"
    compression: Literal["none", "lz4", "zstd", "auto"] = "none"
    tolerance: Annotated[float, Meta(ge=0, le=10)] = 0.0  # This is a share of each channel's noise.
    window_mb: Annotated[float, Meta(ge=0, le=1e6)] = 1000.0
    dead_after_s: Annotated[float, Meta(ge=1, le=1e5)] = 10.0
    redial_s: Seconds | None = 600.0  # None means that a lost peer is awaited for ever.
    secret_file: str | None = None
    insecure: bool = False
    archive: str | None = None
    delete_stored: bool = False

    @property
    def spec(self) -> EngineSpec:
        """The engine's entry in the table, for this protocol."""
        return (PLAIN_ENGINES if self.protocol == "plain" else ENGINES)[self.engine]

    def __post_init__(self) -> None:
        if self.protocol == "plain" and self.secret_file:
            raise ValueError('secret_file cannot protect protocol "plain": remove one of them')
        if self.protocol == "plain" and self.engine not in PLAIN_ENGINES:
            raise ValueError(f'engine {self.engine} cannot carry protocol "plain": change one')
        if self.protocol == "plain" and self.streams not in (1, "auto"):
            raise ValueError('streams cannot stripe protocol "plain": remove one of them')
        if self.protocol == "plain" and self.compression != "none":
            raise ValueError('compression cannot apply to protocol "plain": remove one of them')
        if self.protocol == "plain" and self.tolerance:
            raise ValueError('tolerance cannot apply to protocol "plain": remove one of them')
        if self.delete_stored and not (self.spec.is_network or self.spec.can_delete_stored):
            raise ValueError(f'delete_stored cannot apply to {self.engine}: use the engine "HDF5"')
