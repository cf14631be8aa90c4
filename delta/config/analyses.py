"""The settings of one entry in the config's `analysis` list."""

from typing import Annotated, Any

from msgspec import Meta

from delta.config.section import Amount, Interval, Rate, Section, require_rising
from delta.config.steps import Factor
from delta.model.channels import PairRule, Selection
from delta.model.names import NAME_PATTERN, NAME_RULE
from delta.registry.analyses import kind_spec


class When(Section, frozen=True, kw_only=True, omit_defaults=True):
    """The conditions under which a chunk is analysed. All that are given must hold."""

    time_s: Interval | None = None
    power_above: Amount | None = None
    coherence_above: Annotated[float, Meta(ge=0, lt=1)] | None = None
    band_hz: Interval | None = None
    channels: Selection | None = None

    def __post_init__(self) -> None:
        require_rising("time_s", self.time_s)
        require_rising("band_hz", self.band_hz)
        if not self.has_threshold and (self.band_hz or self.channels or not self.time_s):
            raise ValueError(
                "power_above or coherence_above is missing: add one, or give time_s alone"
            )

    @property
    def has_threshold(self) -> bool:
        """Whether a condition depends on the samples, and not only on the time."""
        return (self.power_above, self.coherence_above) != (None, None)


class AnalysisSettings(Section, frozen=True, kw_only=True):
    """One analysis: its kind, its channels or pairs, and the part of the result to keep."""

    kind: str
    name: str | None = None
    ref: Selection | None = None
    cmp: Selection | None = None
    pairs: PairRule | None = None
    channels: Selection | None = None
    band_hz: Interval | None = None
    max_lag_s: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    max_wavenumber_per_m: Rate | None = None
    wavenumbers: Annotated[int, Meta(ge=3, le=10_001)] | None = None
    decimate: Factor | None = None
    time_s: Interval | None = None
    options: dict[str, Any] = {}
    when: When | None = None

    def __post_init__(self) -> None:
        require_rising("band_hz", self.band_hz)
        require_rising("time_s", self.time_s)
        if self.name is not None and not NAME_PATTERN.fullmatch(self.name):
            raise ValueError(f"name {self.name!r} cannot name a folder: {NAME_RULE}")
        takes_ref = self.pairs == "self" or kind_spec(self.kind).needs_neighbours
        has_ref_or_cmp = self.cmp is not None or (self.ref is not None and not takes_ref)
        if has_ref_or_cmp and self.pairs not in (None, "all"):
            raise ValueError(f"pairs {self.pairs!r} conflicts with ref and cmp: keep one or other")
        if self.wavenumbers and self.wavenumbers % 2 == 0:
            raise ValueError("wavenumbers is even: make it odd, so that one bin is centred on 0")

    @property
    def names_pairs(self) -> bool:
        """Whether any of `pairs`, `ref` and `cmp` is given."""
        return (self.pairs, self.ref, self.cmp) != (None, None, None)

    @property
    def result_name(self) -> str:
        """The name of the result: `name`, or else the kind, or a plugin's function name."""
        return self.name or self.kind.rpartition(":")[2]
