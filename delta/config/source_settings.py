"""The settings of the section `source`."""

from typing import Any, Literal

import msgspec

from delta.config.section import Interval, Positive, Rate, Section, require_rising
from delta.model.channels import Selection
from delta.registry.sources import PLUGIN_SOURCE, SOURCE_KINDS, SourceSpec

Axis = Literal["channel", "time"]
Normalisation = Literal["chunk", "window", "none"]
# The processor applies these keys, and the sender applies all others.
SCREENING_KEYS = ("bad_channels", "mask_bad", "normalise")
# These keys apply to any samples, whatever holds them, and so also to those of a stored run.
SELECTING_KEYS = (
    *("chunk_size", "channels", "time_s", "max_chunks", "positions", "reference_window_s"),
)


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
    dataset: str | None = None
    axes: tuple[Axis, Axis] | None = None
    positions: str | dict[str, tuple[float, float]] | None = None  # A file, or (R, z) by channel.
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
        if not self.path and self.spec.needs_path:
            raise ValueError("path is missing: add it, as the file's name")
        if self.axes and self.axes[0] == self.axes[1]:
            raise ValueError('axes names one twice: write ["time", "channel"], or the reverse')
        for key in self.spec.refused_keys:
            if getattr(self, key) not in (None, "", {}):
                raise ValueError(f"{key} does not apply to a source of kind {self.kind}: remove it")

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
        return {key: value for key, value in document.items() if key not in SCREENING_KEYS}
