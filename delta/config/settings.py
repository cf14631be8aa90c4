"""The config file as frozen structs. Whatever can be checked without data is checked here."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from delta.config.analyses import AnalysisSettings
from delta.config.equilibrium import EquilibriumSource
from delta.config.hop_settings import MAX_RECEIVERS, MAX_STREAMS, HopSettings
from delta.config.placement import PlacementSettings
from delta.config.section import Seconds, Section
from delta.config.source_settings import SourceSettings
from delta.config.steps import StepSettings
from delta.config.storage_settings import StorageSettings
from delta.config.triage import TriageSettings
from delta.errors import InputError
from delta.registry.analyses import PAPER_ANALYSES

Threads = Annotated[int, Meta(ge=1, le=1024)]
Workers = Annotated[int, Meta(ge=1, le=100_000)]
Device = Literal["cpu", "gpu"]

MIN_NFFT = 8
MAX_NFFT = 2**20
MAX_ANALYSES = 256
DEFAULT_TASK_TIMEOUT_S = 1800.0
MAX_STEPS = 32
MAX_SENDERS = 64
MAX_DIAGNOSTICS = 8


class SenderSettings(Section, frozen=True, kw_only=True):
    """One of several senders. What it leaves out is taken from the config's top level."""

    source: SourceSettings
    transport: HopSettings = HopSettings()
    relay: HopSettings | None = None

    def __post_init__(self) -> None:
        if any(hop and hop.protocol == "plain" for hop in (self.transport, self.relay)):
            raise ValueError('transport cannot be joined with protocol "plain": remove that')


class SpoolSettings(Section, frozen=True, kw_only=True):
    """The folder in which chunks wait on disk until they are acknowledged, and its size limit."""

    path: str = "spool"
    max_gb: Annotated[float, Meta(gt=0, le=1e9)] = 20.0


class StftSettings(Section, frozen=True, kw_only=True):
    """How the short-time Fourier transform (STFT) cuts a chunk into segments of `nfft` samples."""

    nfft: Annotated[int, Meta(ge=MIN_NFFT, le=MAX_NFFT)] = 512
    overlap: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    window: str | list[str | float] = "hann"
    detrend: Literal["constant", "linear", "none"] = "constant"

    @property
    def hop(self) -> int:
        """The number of samples from the start of one segment to the start of the next."""
        return self.nfft - int(self.overlap * self.nfft)

    def require_two_segments(self, n_samples: int, what: str, n_channels: int = 0) -> None:
        """Refuse an `nfft` with which fewer than two segments fit into `n_samples`.

        `what` describes those samples in the message. `n_channels` serves to recognise an array
        that was passed as (time, channel).
        """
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


class FramesSettings(Section, frozen=True, kw_only=True):
    """Where to write an image of each sample of a `signal` analysis, once the run is complete."""

    path: str
    analysis: str = "signal"


class WatchSettings(Section, frozen=True, kw_only=True):
    """How a generator with --watch decides that a shot's files are complete."""

    still_s: Seconds = 0.5  # A shot's files must stay unchanged for this long.


class ProcessorSettings(Section, frozen=True, kw_only=True):
    """The processor's workers, and how much work is given to them at a time."""

    threads: Threads = 1
    stft_workers: Workers | None = None
    kernel_workers: Workers | None = None
    chunks_in_flight: Annotated[int, Meta(ge=1, le=1024)] | None = None
    batch_mb: Annotated[float, Meta(gt=0, le=1e6)] = 100.0
    arrays: Literal["auto", "mpi"] = "auto"
    task_timeout_s: Annotated[float, Meta(gt=0, le=1e9)] = DEFAULT_TASK_TIMEOUT_S
    late_s: Seconds | None = None  # By default, it is the sender's redial_s.
    detect: bool = True  # Whether to find and store a run's modes and events once it has ended.
    detect_timeout_s: Annotated[float, Meta(gt=0, le=1e6)] = 120.0


class Config(Section, frozen=True, kw_only=True):
    """All settings of a run, from the source to the store. Every role reads the same ones."""

    shot: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    source: SourceSettings
    transport: HopSettings = HopSettings()
    relay: HopSettings | None = None
    senders: dict[str, SenderSettings] = {}
    sender: str | None = None  # This names the entry of `senders` that this role serves.
    receivers: Annotated[int, Meta(ge=1, le=MAX_RECEIVERS)] = 1
    receiver: Annotated[int, Meta(ge=0)] | None = None  # This is the processor's number among them.
    diagnostics: dict[str, dict[str, Any]] = {}  # Each is checked as a config of its own.
    diagnostic: str | None = None  # This names the entry of `diagnostics` that this config is for.
    equilibrium: EquilibriumSource | None = None
    correct_positions: bool = False
    te_profile: str | None = None
    triage: TriageSettings | None = None
    spool: SpoolSettings = SpoolSettings()
    preprocess: list[StepSettings] = []
    stft: StftSettings = StftSettings()
    precision: Literal["single", "double"] = "single"
    device: Device = "cpu"
    analysis: list[AnalysisSettings] = field(
        default_factory=lambda: [AnalysisSettings(kind=kind) for kind in PAPER_ANALYSES]
    )
    import_path: str = "."  # Plugin modules are also looked for in this folder.
    storage: StorageSettings = StorageSettings()
    frames: FramesSettings | None = None
    watch: WatchSettings = WatchSettings()
    processor: ProcessorSettings = ProcessorSettings()
    placement: PlacementSettings = PlacementSettings()

    def __post_init__(self) -> None:
        size = self.source.chunk_size
        self.stft.require_two_segments(size, f"source.chunk_size {size}")
        if self.correct_positions and not self.equilibrium:
            raise ValueError("correct_positions needs an equilibrium: add that key")
        if self.te_profile and not self.correct_positions:
            raise ValueError("te_profile is for correcting positions: add correct_positions: true")
        if len(self.preprocess) > MAX_STEPS:
            raise ValueError(f"preprocess lists over {MAX_STEPS} steps: remove some")
        if len(self.analysis) > MAX_ANALYSES:
            raise ValueError(
                f"analysis lists over {MAX_ANALYSES}: join some, with lists of channels"
            )
        if not self.analysis:
            raise ValueError("analysis is empty: list one, or leave the key out for the usual four")
        if (self.receiver or 0) >= self.receivers:
            raise ValueError(
                f"receiver {self.receiver} is not among the {self.receivers} of receivers, which "
                "count from 0: raise receivers, or choose a lower number"
            )
        if self.triage:
            self._require_rankable(self.triage)
        for sender in self.senders.values() or [self]:
            _require_roundable(sender)
            if self.receivers > 1:
                _require_divisible(sender.source, sender.relay or sender.transport, self.receivers)

    def _require_rankable(self, triage: TriageSettings) -> None:
        if self.senders:
            raise ValueError(
                "triage cannot rank the chunks of several senders, since each sees only its own "
                "channels: remove one of the two keys"
            )
        if any(hop and hop.protocol == "plain" for hop in (self.transport, self.relay)):
            raise ValueError('triage cannot reorder protocol "plain": remove one of them')
        if triage.send < 1 and self.source.follow:
            raise ValueError(
                "triage.send cannot be a share of a shot that has not ended: remove it, or "
                "source.follow"
            )


def _require_roundable(sender: Config | SenderSettings) -> None:
    if sender.relay and sender.relay.tolerance:
        raise ValueError("relay.tolerance cannot round the samples again: put it in transport")
    if sender.transport.tolerance and sender.relay and sender.relay.protocol == "plain":
        raise ValueError('transport.tolerance cannot pass protocol "plain": remove one of them')
    if sender.transport.tolerance and sender.source.follow:
        raise ValueError(
            "transport.tolerance needs the noise of the whole shot: remove it, or source.follow"
        )


def _require_divisible(source: SourceSettings, last_hop: HopSettings, n_receivers: int) -> None:
    """Refuse settings with which a stream cannot be shared among several receivers."""
    obstacles = {
        "source.follow": source.follow,
        'protocol "plain"': last_hop.protocol == "plain",
        "an archive on the last hop": last_hop.archive,
        "delete_stored": last_hop.delete_stored and not last_hop.spec.is_network,
    }
    for name, is_present in obstacles.items():
        if is_present:
            raise ValueError(f"receivers cannot be over 1 with {name}: remove one of them")
    if last_hop.streams != "auto" and last_hop.streams * n_receivers > MAX_STREAMS:
        raise ValueError(
            f"receivers with {last_hop.streams} streams each need over {MAX_STREAMS} in all: "
            f"lower streams to {MAX_STREAMS // n_receivers}"
        )
