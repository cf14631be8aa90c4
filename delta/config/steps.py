"""The settings of one step in the config's `preprocess` list."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from msgspec import Meta

from delta.config.section import (
    Amount,
    Interval,
    Positive,
    Rate,
    Section,
    given_keys,
    require_rising,
)

StepKind = Literal[
    "bandpass", "lowpass", "highpass", "bandstop", "notch", "iir", "decimate", "wavelet", "svd"
]
Factor = Annotated[int, Meta(ge=1, le=1000)]

# For each kind: the keys that it needs, and those that it may have.
STEP_KEYS: dict[StepKind, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "bandpass": (("band_hz",), ("order",)),
    "bandstop": (("band_hz",), ("order",)),
    "lowpass": (("cutoff_hz",), ("order",)),
    "highpass": (("cutoff_hz",), ("order",)),
    "notch": (("frequency_hz",), ("width_hz",)),
    "iir": (("options",), ()),
    "decimate": (("factor",), ()),
    "wavelet": ((), ("wavelet", "levels", "method", "mode", "sigma")),
    "svd": ((), ("rank", "energy")),
}


class StepSettings(Section, frozen=True, kw_only=True, omit_defaults=True):
    """One step that filters or denoises the samples before the STFT. Its kind decides its keys."""

    kind: StepKind
    band_hz: Interval | None = None
    cutoff_hz: Rate | None = None
    order: Annotated[int, Meta(ge=1, le=20)] = 5
    frequency_hz: Rate | None = None
    width_hz: Rate | None = None
    options: dict[str, Any] = {}
    factor: Factor | None = None
    wavelet: str = "db5"
    levels: Annotated[int, Meta(ge=1, le=20)] | None = None
    method: Literal["BayesShrink", "VisuShrink"] = "BayesShrink"
    mode: Literal["soft", "hard"] = "soft"
    sigma: Amount | None = None
    rank: Positive | None = None
    energy: Annotated[float, Meta(gt=0, le=1)] | None = None

    def __post_init__(self) -> None:
        needed, optional = STEP_KEYS[self.kind]
        given = given_keys(self)
        if extra := given - {"kind", *needed, *optional}:
            raise ValueError(
                f"{min(extra)} does not apply to {self.kind}: "
                f"remove it, or use {', '.join(needed + optional)}"
            )
        if missing := set(needed) - given:
            raise ValueError(f"{min(missing)} is missing: {self.kind} needs it")
        require_rising("band_hz", self.band_hz)
        if self.rank and self.energy:
            raise ValueError("rank conflicts with energy: keep one or other")


def as_numbers(value: Any) -> Any:
    """Turn numeric text into numbers, and whole numbers into integers, at any depth.

    SciPy accepts neither "5" nor 5.0 for a filter's order.
    """
    if isinstance(value, dict):
        return {key: as_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_numbers, value))
    with suppress(ValueError):
        if isinstance(value, str | float):
            number = float(value)
            return int(number) if number.is_integer() else number
    return value
