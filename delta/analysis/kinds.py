"""The analyses on offer, and what each yields. docs/maths.md defines them."""

from dataclasses import dataclass
from typing import Literal

from delta.storage.output import Swap


@dataclass(frozen=True)
class Kind:
    unit: str  # {} stands for the signal's
    over: Literal["pair", "channel"] = "pair"
    axis: Literal["frequency", "lag"] = "frequency"
    swap: Swap = "nothing"
    is_complex: bool = False

    @property
    def keys(self) -> set[str]:
        """The settings that apply to it."""
        rows = {"ref", "cmp", "pairs"} if self.over == "pair" else {"channels"}
        return {"kind", "name", *rows, "band_hz" if self.axis == "frequency" else "max_lag_s"}


DENSITY = "({})^2/Hz"

KINDS = {
    "cross_power": Kind(DENSITY),
    "coherence": Kind("1"),
    "cross_phase": Kind("rad", swap="negate"),
    "cross_correlation": Kind("({})^2", axis="lag", swap="reverse"),
    "cross_spectrum": Kind(DENSITY, swap="conjugate", is_complex=True),
    "auto_power": Kind(DENSITY, over="channel"),
}
