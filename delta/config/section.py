"""The base class of the config's sections, and the value types and checks that they share."""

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
    """The base class of every section of the config. It is frozen, and refuses unknown keys.

    A subclass checks its values in `__post_init__`, and raises a ValueError whose message starts
    with the key. The loader puts the section's name in front.
    """


_fields = cache(fields)  # Without a cache, each call evaluates the annotations again.


def given_keys(section: Section) -> set[str]:
    """Return the keys of a section whose values differ from their defaults."""
    known = _fields(type(section))
    return {f.name for f in known if getattr(section, f.name) not in (f.default, {})}


def require_rising(key: str, interval: Interval | None) -> None:
    """Raise ValueError unless `interval` is None, or is finite with its lower end first."""
    if interval and not (interval[0] < interval[1] and all(map(math.isfinite, interval))):
        raise ValueError(
            f"{key} {list(interval)} is not a range: write [from, to], the lower first"
        )
