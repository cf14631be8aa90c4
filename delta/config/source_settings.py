"""The settings of the section `source`."""

from typing import Any, Literal

import msgspec

from delta.config.section import Interval, Positive, Rate, Section, require_rising
from delta.model.channels import Selection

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

    @property
    def is_live(self) -> bool:
        """Whether the samples come from `delta.open_stream` and not from a file."""
        return self.kind == "live"

    def as_streamed(self) -> dict[str, Any]:
        """All but the settings that the processor applies, as they read back from JSON."""
        document = msgspec.json.decode(msgspec.json.encode(self))
        return {key: value for key, value in document.items() if key not in SCREENING_KEYS}
