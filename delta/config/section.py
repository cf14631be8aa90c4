"""What the config's sections have in common."""

import math
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import fields

Positive = Annotated[int, Meta(ge=1, le=10**15)]
Rate = Annotated[float, Meta(gt=0, le=1e15)]  # Hz
Amount = Annotated[float, Meta(ge=0, le=1e300)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Interval = tuple[float, float]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A __post_init__ raises ValueError starting with the key; the loader adds the section."""


_fields = cache(fields)  # it evaluates the annotations each time


def given_keys(section: Section) -> set[str]:
    """Those that differ from their defaults."""
    known = _fields(type(section))
    return {f.name for f in known if getattr(section, f.name) not in (f.default, {})}


def require_rising(key: str, interval: Interval | None) -> None:
    if interval and not (interval[0] < interval[1] and all(map(math.isfinite, interval))):
        raise ValueError(
            f"{key} {list(interval)} is not a range: write [from, to], the lower first"
        )
