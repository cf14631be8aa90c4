"""The analyses on offer, and what each yields. docs/maths.md defines them."""

from dataclasses import dataclass
from typing import Literal

from delta.model.channels import PairRule
from delta.model.output import Over, Swap

# Analyses of one family are computed in one way: see batches.py.
Family = Literal["cross", "power", "bicoherence", "skw", "samples", "own"]
Along = Literal["frequency", "lag", "f1 and f2", "f1 + f2", "wavenumber", "sample"] | None


@dataclass(frozen=True)
class Kind:
    unit: str  # {} stands for the signal's
    family: Family = "cross"
    over: Over = "pair"
    along: Along = "frequency"
    swap: Swap = "nothing"
    is_complex: bool = False
    settings: tuple[str, ...] = ("band_hz",)
    pairs: PairRule | None = "all"  # unless others are chosen. None if it takes channels

    @property
    def keys(self) -> set[str]:
        """The settings that apply to it."""
        rows = ("ref", "cmp", "pairs") if self.pairs else ("channels",)
        return {"kind", "name", "when", *rows, *self.settings}


def _of_channels(unit: str, family: Family, along: Along, *settings: str) -> Kind:
    return Kind(unit, family, "channel", along, settings=settings, pairs=None)


DENSITY = "({})^2/Hz"

KINDS = {
    "cross_power": Kind(DENSITY),
    "coherence": Kind("1"),
    "cross_phase": Kind("rad", swap="negate"),
    "cross_correlation": Kind("({})^2", along="lag", swap="reverse", settings=("max_lag_s",)),
    "cross_spectrum": Kind(DENSITY, swap="conjugate", is_complex=True),
    "correlation_coefficient": Kind("1", along="lag", swap="reverse", settings=("max_lag_s",)),
    "phase_locking": Kind("1"),
    "bicoherence": Kind("1", "bicoherence", along="f1 and f2", swap="unknown", pairs="self"),
    "bicoherence_sum": Kind("1", "bicoherence", along="f1 + f2", swap="unknown", pairs="self"),
    "skw": Kind(
        DENSITY,
        "skw",
        over=None,
        along="wavenumber",
        settings=("band_hz", "max_wavenumber_per_m", "wavenumbers"),
        pairs="vertical",
    ),
    "auto_power": _of_channels(DENSITY, "power", "frequency", "band_hz"),
    "band_rms": _of_channels("{}", "power", None, "band_hz"),
    "skewness": _of_channels("1", "samples", None),
    "kurtosis": _of_channels("1", "samples", None),
    "signal": _of_channels("{}", "samples", "sample", "decimate", "time_s"),
}
