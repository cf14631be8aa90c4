"""The config file, as frozen structs. Whatever can be checked without data is checked here."""

import os
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from delta.config.analyses import PAPER_ANALYSES, AnalysisSettings
from delta.config.placement import PlacementSettings
from delta.config.section import Interval, Positive, Rate, Section, require_rising
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Selection

Threads = Annotated[int, Meta(ge=1, le=1024)]
Workers = Annotated[int, Meta(ge=1, le=100_000)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Device = Literal["cpu", "gpu"]
EngineName = Literal["DataMan", "SST", "BP5", "BP4", "HDF5"]

MONGO_URI_VARIABLE = "DELTA_MONGO_URI"
SECRET_VARIABLE = "DELTA_SECRET"
PORTS_PER_HOP = 100
MAX_STREAMS = 48  # each takes two of the hop's ports
MAX_NFFT = 2**20
MAX_ANALYSES, MAX_STEPS, MAX_SENDERS = 256, 32, 64

NOT_FOR_SOURCE = {
    "kstar_ecei": ("dataset", "axes", "options"),
    "array": ("offset_window_s", "attributes", "options"),
    "live": (
        *("path", "channels", "time_s", "max_chunks", "offset_window_s", "fs", "dataset", "axes"),
        *("positions", "attributes", "options", "reference_window_s"),
    ),
}
NOT_FOR_OTHER_SOURCES = ("offset_window_s", "attributes", "dataset")
Axis = Literal["channel", "time"]
Normalisation = Literal["chunk", "window", "none"]
# The processor applies these, and the sender all others.
SCREENING_KEYS = ("bad_channels", "mask_bad", "normalise")


class SourceSettings(Section, frozen=True, kw_only=True):
    kind: str  # a package may add its own
    path: str = ""
    chunk_size: Positive = 10_000
    channels: Selection | None = None
    time_s: Interval | None = None
    max_chunks: Positive | None = None
    offset_window_s: Interval | None = None
    normalise: Normalisation | None = None
    reference_window_s: Interval | None = None
    bad_channels: Selection = []
    mask_bad: bool = True
    fs: Rate | None = None
    dataset: str | None = None
    axes: tuple[Axis, Axis] | None = None
    positions: str | dict[str, tuple[float, float]] | None = None  # a file, or name: (R, z)
    attributes: dict[str, Any] = {}
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        require_rising("time_s", self.time_s)
        require_rising("offset_window_s", self.offset_window_s)
        require_rising("reference_window_s", self.reference_window_s)
        if self.normalise == "window" and not self.reference_window_s:
            raise ValueError('reference_window_s is missing: normalise "window" needs [from, to]')
        if self.reference_window_s and self.normalise not in (None, "window"):
            raise ValueError(
                f"reference_window_s conflicts with normalise {self.normalise!r}: remove one"
            )
        if not self.path and self.kind in ("kstar_ecei", "array"):
            raise ValueError("path is missing: add it, as the file's name")
        if self.axes and self.axes[0] == self.axes[1]:
            raise ValueError('axes names one twice: write ["time", "channel"], or the reverse')
        for key in NOT_FOR_SOURCE.get(self.kind, NOT_FOR_OTHER_SOURCES):
            if getattr(self, key) not in (None, "", {}):
                raise ValueError(f"{key} does not apply to a source of kind {self.kind}: remove it")

    def as_streamed(self) -> dict[str, Any]:
        """All but the settings that the processor applies, as they read back from JSON."""
        document = msgspec.json.decode(msgspec.json.encode(self))
        return {key: value for key, value in document.items() if key not in SCREENING_KEYS}


class HopParams(Section, frozen=True, kw_only=True):
    address: str = field(name="IPAddress", default="127.0.0.1")
    port: Annotated[int, Meta(ge=1, le=65536 - PORTS_PER_HOP)] | None = field(
        name="Port", default=None
    )


class HopSettings(Section, frozen=True, kw_only=True):
    engine: EngineName = "DataMan"
    protocol: Literal["delta", "plain"] = "delta"
    params: HopParams = HopParams()
    path: str | None = None
    streams: Annotated[int, Meta(ge=1, le=MAX_STREAMS)] | Literal["auto"] = "auto"
    compression: Literal["none", "lz4", "zstd", "auto"] = "none"
    window_mb: Annotated[float, Meta(ge=0, le=1e6)] = 1000.0
    dead_after_s: Annotated[float, Meta(ge=1, le=1e5)] = 10.0
    redial_s: Seconds | None = 600.0  # None is for ever
    secret_file: str | None = None
    insecure: bool = False
    archive: str | None = None
    delete_stored: bool = False

    def __post_init__(self) -> None:
        if self.protocol == "plain" and self.secret_file:
            raise ValueError('secret_file cannot protect protocol "plain": remove one of them')
        if self.protocol == "plain" and self.engine not in ("DataMan", "BP4", "BP5"):
            raise ValueError(f'engine {self.engine} cannot carry protocol "plain": change one')
        if self.protocol == "plain" and self.streams not in (1, "auto"):
            raise ValueError('streams cannot stripe protocol "plain": remove one of them')
        if self.protocol == "plain" and self.compression != "none":
            raise ValueError('compression cannot apply to protocol "plain": remove one of them')
        if self.delete_stored and self.engine in ("BP5", "BP4"):
            raise ValueError(f'delete_stored cannot apply to {self.engine}: use the engine "HDF5"')


class SenderSettings(Section, frozen=True, kw_only=True):
    """Once it is loaded, each section is whole."""

    source: SourceSettings
    transport: HopSettings = HopSettings()
    relay: HopSettings | None = None

    def __post_init__(self) -> None:
        if any(hop and hop.protocol == "plain" for hop in (self.transport, self.relay)):
            raise ValueError('transport cannot be joined with protocol "plain": remove that')


class SpoolSettings(Section, frozen=True, kw_only=True):
    path: str = "spool"
    max_gb: Annotated[float, Meta(gt=0, le=1e9)] = 20.0


class StftSettings(Section, frozen=True, kw_only=True):
    nfft: Annotated[int, Meta(ge=8, le=MAX_NFFT)] = 512
    overlap: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    window: str | list[str | float] = "hann"
    detrend: Literal["constant", "linear", "none"] = "constant"

    @property
    def hop(self) -> int:
        return self.nfft - int(self.overlap * self.nfft)

    def require_two_segments(self, n_samples: int, what: str, n_channels: int = 0) -> None:
        if n_samples < self.nfft + self.hop <= n_channels:
            raise InputError(
                f"there are {n_channels} channels of {n_samples} samples: give the samples as "
                "(channel, time), or lower stft.nfft"
            )
        if self.nfft > n_samples:
            raise InputError(f"stft.nfft {self.nfft} exceeds {what}: lower stft.nfft")
        if self.nfft + self.hop > n_samples:
            raise InputError(
                f"stft.nfft {self.nfft} fits {what} only once, and one segment makes coherence 1 "
                "everywhere: lower stft.nfft"
            )


class StorageSettings(Section, frozen=True, kw_only=True):
    backend: Literal["local", "mongo", "null"] = "local"
    path: str | None = None
    uri: str | None = None
    datastore: Literal["gridfs", "files"] = "gridfs"
    retry_s: Seconds = 60.0

    def __post_init__(self) -> None:
        if "://" in (self.path or ""):
            raise ValueError('path is a folder: give a URI as "uri", with "backend": "mongo"')
        if self.backend == "mongo" and self.datastore == "files" and self.path is None:
            raise ValueError('path is missing: datastore "files" needs a folder for the arrays')

    @property
    def mongo_uri(self) -> str | None:
        return self.uri or os.environ.get(MONGO_URI_VARIABLE)


class FramesSettings(Section, frozen=True, kw_only=True):
    """An image of each sample of a `signal`, written once the run is complete."""

    path: str
    analysis: str = "signal"


class WatchSettings(Section, frozen=True, kw_only=True):
    still_s: Seconds = 0.5  # for which a shot's files must not change


class ProcessorSettings(Section, frozen=True, kw_only=True):
    threads: Threads = 1
    stft_workers: Workers | None = None
    kernel_workers: Workers | None = None
    chunks_in_flight: Annotated[int, Meta(ge=1, le=1024)] | None = None
    batch_mb: Annotated[float, Meta(gt=0, le=1e6)] = 100.0
    arrays: Literal["auto", "mpi"] = "auto"
    late_s: Seconds | None = None  # by default, a sender's redial_s


class Config(Section, frozen=True, kw_only=True):
    shot: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    source: SourceSettings
    transport: HopSettings = HopSettings()
    relay: HopSettings | None = None
    senders: dict[str, SenderSettings] = {}
    sender: str | None = None  # which of them this role serves
    spool: SpoolSettings = SpoolSettings()
    preprocess: list[StepSettings] = []
    stft: StftSettings = StftSettings()
    precision: Literal["single", "double"] = "single"
    device: Device = "cpu"
    analysis: list[AnalysisSettings] = field(
        default_factory=lambda: [AnalysisSettings(kind=kind) for kind in PAPER_ANALYSES]
    )
    import_path: str = "."  # where else the modules of one's own analyses are looked for
    storage: StorageSettings = StorageSettings()
    frames: FramesSettings | None = None
    watch: WatchSettings = WatchSettings()
    processor: ProcessorSettings = ProcessorSettings()
    placement: PlacementSettings = PlacementSettings()

    def __post_init__(self) -> None:
        size = self.source.chunk_size
        self.stft.require_two_segments(size, f"source.chunk_size {size}")
        if len(self.preprocess) > MAX_STEPS:
            raise ValueError(f"preprocess lists over {MAX_STEPS} steps: remove some")
        if len(self.analysis) > MAX_ANALYSES:
            raise ValueError(
                f"analysis lists over {MAX_ANALYSES}: join some, with lists of channels"
            )
        if not self.analysis:
            raise ValueError("analysis is empty: list one, or leave the key out for the usual four")
