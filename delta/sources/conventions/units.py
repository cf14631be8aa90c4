"""Units of time, length and rate, as people spell them in attributes and in names."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Unit(NamedTuple):
    """A unit's symbol, and how many of it make one second, one metre or one hertz."""

    symbol: str
    per_si: float


def _table(*rows: tuple[str, float, str]) -> dict[str, Unit]:
    return {
        spelling: Unit(symbol, per_si)
        for symbol, per_si, others in rows
        for spelling in (symbol.lower(), *others.split())
    }


TIME_UNITS = _table(
    ("s", 1, "sec second"),
    ("ms", 1e3, "msec millisec millisecond"),
    ("us", 1e6, "usec microsec microsecond mus"),
    ("ns", 1e9, "nsec nanosec nanosecond"),
    ("ps", 1e12, "psec picosecond"),
    ("min", 1 / 60, "minute"),
    ("h", 1 / 3600, "hr hour"),
    ("day", 1 / 86400, ""),
)
LENGTH_UNITS = _table(
    ("m", 1, "meter metre"),
    ("cm", 100, "centimeter centimetre"),
    ("mm", 1e3, "millimeter millimetre"),
    ("um", 1e6, "micrometer micrometre micron"),
    ("in", 1 / 0.0254, "inch inches"),
)
RATE_UNITS = _table(
    ("Hz", 1, "hertz 1/s s-1 s^-1 s/s sa/s sps samples/s"),
    ("kHz", 1e-3, "kilohertz 1/ms ks/s ksa/s ksps"),
    ("MHz", 1e-6, "megahertz 1/us ms/s msa/s msps"),
    ("GHz", 1e-9, "gigahertz 1/ns gs/s gsa/s gsps"),
)
UNIT_ATTRIBUTES = ("units", "unit", "unitstring", "unitname", "physicalunits", "physicalunit")
LABEL_ATTRIBUTES = ("longname", "label", "title", "description")

_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[]([^()\[\]]*)[)\]]")
_SUFFIXED = re.compile(r"(.+?)(?:[\s_]in[\s_]|\s*/\s*|[\s_.,-]+|(?<=[a-z])(?=[A-Z]))([^\W\d_]+)")


def as_text(value: Any) -> str:
    """Return a value from a file as text, without surrounding spaces or null characters."""
    if isinstance(value, np.ndarray | list | tuple) and np.size(value) == 1:
        value = np.ravel(value)[0]
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.strip("\0 \t\r\n")


def squash(name: str) -> str:
    """Return a name in lower case without its punctuation, so that its spellings are equal."""
    return re.sub(r"[\W_]", "", name.lower())


def attribute(attrs: Mapping[Any, Any], *names: str) -> Any:
    """Return the first of these attributes that is there, or None. Give the names squashed."""
    by_name = {squash(str(key)): key for key in attrs}
    return next((attrs[by_name[name]] for name in names if name in by_name), None)


def find_unit(text: str, units: Mapping[str, Unit]) -> Unit | None:
    """Return the unit of this table that `text` spells, or None.

    The date in "seconds since 2024-01-01" is left aside.
    """
    word = re.sub(r"[\s()\[\]]", "", re.split(r"(?i)\s(?:since|after|from)\s", text)[0])
    if word == "mHz":  # It differs from MHz only by its case.
        return None
    word = re.sub(r"[\u00b5\u03bc]|\\mu", "u", word.lower()).rstrip(".")
    return units.get(word) or (units.get(word.removesuffix("s")) if len(word) > 3 else None)


def split_label(label: str, units: Mapping[str, Unit] | None = None) -> tuple[str, str]:
    """Split a label such as "Time (ms)" into its name and its unit, which may be empty.

    Without brackets, as in "time_ms", an ending counts only if it is in the table `units`.
    """
    label = label.strip()
    if (match := _BRACKETED.fullmatch(label)) and not match[2].strip().isdecimal():
        return match[1], match[2].strip()
    if units and (match := _SUFFIXED.fullmatch(label)) and find_unit(match[2], units):
        return match[1], match[2]
    return label, ""


def stated_unit(
    name: str, attrs: Mapping[Any, Any], units: Mapping[str, Unit] | None = None
) -> str:
    """Return the unit that an array's attributes or its name state, or else empty text.

    `units` is the table of the units that the array can have, if its meaning is known.
    """
    value = attribute(attrs, *UNIT_ATTRIBUTES)
    if value is not None and (text := ", ".join(dict.fromkeys(map(as_text, np.ravel(value))))):
        return text
    if unit := split_label(name, units)[1]:
        return unit
    labels = (attribute(attrs, key) for key in LABEL_ATTRIBUTES)
    found = (split_label(as_text(label), units)[1] for label in labels if label is not None)
    return next((unit for unit in found if units and find_unit(unit, units)), "")
