"""A shot's attributes, which files hold as numbers, text or bytes, alone or in arrays."""

import logging
import math
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np

from delta.errors import InputError, suggest
from delta.model.names import match_name
from delta.sources.base import as_text

log = logging.getLogger(__name__)

OPTICS = ("TFcurrent", "LoFreq", "LensFocus", "LensZoom")
KNOWN = (*OPTICS, "Mode", "HarmNum", "SampleRate", "TriggerTime", "ShotNum", "dev")
# A value outside these was never written, or is in another unit.
USABLE = {"TFcurrent": (1, 100), "LoFreq": (10, 1000), "ShotNum": (1, 1e15), "HarmNum": (1, 9)}
RATES_HZ = (1.0, 1e8)
MAX_VALUES = 3000  # of one attribute, since they all travel in the header


class Attributes(dict[str, Any]):
    """As JSON can hold them."""

    @classmethod
    def read(
        cls,
        stored: Mapping[str, Any],
        stand_ins: Mapping[str, Any],
        name: str,
        rate_unit_hz: float = 1e3,
    ) -> "Attributes":
        """`stand_ins` are the user's, for those that are lacking. `name` is the file's."""
        own = cls(_readable(stored))
        has_rate = RATES_HZ[0] <= own.number("SampleRate") * rate_unit_hz < RATES_HZ[1]
        for typed, value in stand_ins.items():
            if (key := match_name(typed, KNOWN)) not in KNOWN:
                raise InputError(f"source.attributes.{key} is not known: {suggest(key, KNOWN)}")
            if key == "dev":  # which is not stored, but known from the channels
                continue
            theirs = cls({key: _plain(value)})
            if not own._meaning(key) or (key == "SampleRate" and not has_rate):
                own[key] = theirs[key]
            elif not _agree(own._meaning(key), theirs._meaning(key)):
                log.warning(
                    "%s has %s %s, which stands, and the config %s", name, key, own[key], value
                )
        return own

    def numbers(self, key: str) -> list[float]:
        """None, unless they are usable. Of all but TriggerTime only the first counts."""
        items = self[key] if isinstance(self.get(key), list) else [self.get(key)]
        # "1,000" and "79,5" have no single reading.
        between = r"[\s,;\[\]()]+" if key == "TriggerTime" else r"[\s;\[\]()]+|,\s"
        words = [word for item in items for word in re.split(between, str(item)) if word]
        try:
            values = [float(word) for word in words[: None if key == "TriggerTime" else 1]]
        except ValueError:
            return []
        least, most = USABLE.get(key, (0, sys.float_info.max))
        return values if all(least <= abs(value) <= most for value in values) else []

    def number(self, key: str) -> float:
        """NaN if there is none."""
        return (self.numbers(key) or [math.nan])[0]

    def required(self, key: str) -> list[float]:
        if not (values := self.numbers(key)):
            raise InputError(
                f"it has no usable attribute {key}: give it in source.attributes, "
                "from the shot's log"
            )
        return values

    @property
    def harmonic(self) -> float:
        """Of the cyclotron frequency: the first in O mode, and the second in X mode."""
        if (number := self.number("HarmNum")) > 0:
            return number
        return {"O": 1, "X": 2, "": 2}.get(self._mode(), math.nan)

    def lacking_for_positions(self) -> list[str]:
        lacking = [key for key in OPTICS if not self.numbers(key)]
        return lacking + ["Mode"] * math.isnan(self.harmonic)

    def _mode(self) -> str:
        mode = self.get("Mode", "")
        text = "".join(map(str, mode)) if isinstance(mode, list) else str(mode)
        return re.sub(r"[\s_-]|MODE", "", text.upper())

    def _meaning(self, key: str) -> list[Any]:
        if key == "Mode":
            return [self._mode()] if self._mode() in ("O", "X") else []
        return self.numbers(key)


def wanted_device(stand_ins: Mapping[str, Any]) -> str:
    given = (value for key, value in stand_ins.items() if match_name(key, KNOWN) == "dev")
    return str(next(given, "")).strip().upper()


def _agree(ours: list[Any], theirs: list[Any]) -> bool:
    if len(ours) != len(theirs) or isinstance(ours[0], str):
        return ours == theirs
    return bool(np.allclose(ours, theirs, rtol=1e-6))


def _readable(stored: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key in stored:
        try:
            value = stored[key]
        except (OSError, TypeError) as error:  # of a type that h5py cannot read
            log.warning("the attribute %s is left out: %s", key, error)
        else:
            if not isinstance(value, h5py.Empty) and np.size(value) <= MAX_VALUES:
                yield match_name(as_text(key), (*KNOWN, "RPOS", "ZPOS")), _plain(value)


def _plain(value: Any) -> Any:
    """Scalars are often stored as one-element arrays."""
    array = np.ravel(np.asarray(value, object if isinstance(value, list) else None))
    if array.dtype.kind == "f":  # a single-precision -0.1 stands for -0.1
        items: list[Any] = [float(str(item)) for item in array]
    elif array.dtype.kind in "biu":
        items = array.tolist()
    else:
        items = [item if isinstance(item, int | float) else as_text(item) for item in array]
    return items[0] if len(items) == 1 else items
