"""The settings of the section `source`."""

from typing import Annotated, Any, Literal, get_args

import msgspec

from delta.config.section import Interval, Positive, Rate, Seconds, Section, require_rising
from delta.config.server_settings import Address, Diagnostic, require_signals
from delta.errors import suggest
from delta.model.channels import Selection
from delta.registry.sources import PLUGIN_SOURCE, SOURCE_KINDS, SourceSpec

Axis = Literal["channel", "row", "column", "time"]
# The schema names the first two places, which every source has.
Axes = Annotated[
    list[Axis],
    msgspec.Meta(extra_json_schema={"prefixItems": [{"enum": list(get_args(Axis))}] * 2}),
]
Normalisation = Literal["chunk", "window", "none"]
# The processor applies these keys, and the sender applies all others.
SCREENING_KEYS = ("bad_channels", "mask_bad", "normalise")
# These keys apply to any samples, whatever holds them, and so also to those of a stored run.
SELECTING_KEYS = (
    *("chunk_size", "channels", "time_s", "max_chunks", "positions", "reference_window_s"),
    "phi",
)
# Format 1 lacks these keys. A header has them only if they are set, so that a stream keeps the
# settings, and its spool the name, that it had then.
SIGNAL_KEYS = ("server", "diagnostic", "device", "tree", "nodes", "follow")
LATER_KEYS = ("time", "time_unit", "length_unit", "phi", *SIGNAL_KEYS)
# These keys say how a server is reached, and have no bearing on the samples.
CONNECTION_KEYS = ("connections", "timeout_s", "redial_s", "idle_s")
SERVER_KEYS = (*SIGNAL_KEYS, *CONNECTION_KEYS)
SORTED_AXES = (["channel", "time"], ["column", "row", "time"])


class SourceSettings(Section, frozen=True, kw_only=True):
    """Where the samples come from, and which channels and times of them are streamed."""

    kind: str  # This is no Literal, because a package may add a kind.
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
    dataset: str | list[str] | None = None
    axes: Axes | None = None
    time: str | bool | None = None  # The name of the time axis, or false to ignore the file's.
    time_unit: str | None = None
    length_unit: str | None = None
    positions: str | dict[str, tuple[float, float]] | None = None  # A file, or (R, z) by channel.
    phi: dict[str, Annotated[float, msgspec.Meta(ge=-720, le=720)]] = {}  # Degrees, by channel.
    attributes: dict[str, Any] = {}
    options: dict[str, Any] = {}
    server: str | None = None
    diagnostic: Diagnostic | None = None
    device: str | None = None
    tree: str | None = None
    nodes: list[str] = []
    follow: bool = False
    idle_s: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 10.0  # A followed shot ends after this.
    connections: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 60.0
    redial_s: Seconds = 600.0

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
        if not self.path and self.spec.needs_path:
            raise ValueError("path is missing: add it, as the file's name")
        if self.axes is not None and sorted(self.axes) not in SORTED_AXES:
            fault = "names one twice" if len(set(self.axes)) < len(self.axes) else "is incomplete"
            raise ValueError(
                f'axes {fault}: write ["time", "channel"] or the reverse, or for a camera "row", '
                '"column" and "time" in their order'
            )
        if self.time is True:
            raise ValueError("time cannot be true: write the time axis's name, or false")
        if self.dataset == []:
            raise ValueError("dataset is empty: name an array, or leave the key out")
        spec = self.spec
        if self.server and self.kind not in SOURCE_KINDS:
            served = [name for name, each in SOURCE_KINDS.items() if each.server_class]
            raise ValueError(
                f"kind cannot be {self.kind!r} with a server: {suggest(self.kind, served)}"
            )
        for key in (*spec.refused_keys, *(() if spec.server_class else SERVER_KEYS)):
            if self._is_set(key):
                raise ValueError(f"{key} does not apply to a source of kind {self.kind}: remove it")
        if spec.server_class:
            self._check_server()

    def _check_server(self) -> None:
        if not self.server:
            raise ValueError("server is missing: add it, as host:8000 or ssh://user@host")
        Address.parse(self.server)
        require_signals(self.diagnostic, self.device, self.tree, self.nodes)
        if isinstance(self.time, str):
            raise ValueError("time cannot be a name, since each node has its own: remove it")
        for key in () if self.diagnostic else ("offset_window_s", "attributes"):
            if self._is_set(key):
                raise ValueError(f"{key} does not apply to a list of nodes: remove it")

    def _is_set(self, key: str) -> bool:
        return getattr(self, key) not in (None, "", _DEFAULTS[key])

    @property
    def spec(self) -> SourceSpec:
        """The kind's entry in the table of sources, or else the entry for all plugins."""
        return SOURCE_KINDS.get(self.kind, PLUGIN_SOURCE)

    @property
    def is_live(self) -> bool:
        """Whether the samples come from `delta.open_stream` and not from a file."""
        return self.spec.source_class is None

    def as_streamed(self) -> dict[str, Any]:
        """Return the settings that the sender applies, as the JSON values that a header holds."""
        document = msgspec.json.decode(msgspec.json.encode(self))
        unset = (key for key in LATER_KEYS if not self._is_set(key))
        left_out = [*SCREENING_KEYS, *CONNECTION_KEYS, *unset]
        return {key: value for key, value in document.items() if key not in left_out}


_DEFAULTS = {
    field.name: field.default_factory() if callable(field.default_factory) else field.default
    for field in msgspec.structs.fields(SourceSettings)
}


def with_later_keys(streamed: dict[str, Any]) -> dict[str, Any]:
    """Return a header's or a stored run's `source`, with the defaults of the keys that it lacks."""
    return streamed | {key: streamed.get(key, _DEFAULTS[key]) for key in LATER_KEYS}
