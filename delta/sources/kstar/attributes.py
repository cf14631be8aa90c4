"""Parses the attributes of a KSTAR ECEI file, such as its sample rate, trigger time and optics.

Files hold them as numbers, text or bytes, alone or in arrays.
"""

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
from delta.sources.conventions.units import as_text

log = logging.getLogger(__name__)

POSITION_KEYS = ("TFcurrent", "LoFreq", "LensFocus", "LensZoom")
KNOWN_KEYS = (*POSITION_KEYS, "Mode", "HarmNum", "SampleRate", "TriggerTime", "ShotNum", "dev")
# A value outside its range was never written, or is in another unit.
USABLE_RANGES = {
    "TFcurrent": (1, 100),
    "LoFreq": (10, 1000),
    "ShotNum": (1, 1e15),
    "HarmNum": (1, 9),
}
RATE_RANGE_HZ = (1.0, 1e8)
MAX_VALUES = 3000  # Larger attributes are left out, because all travel in the header.


class Attributes(dict[str, Any]):
    """A shot's attributes by name, as JSON values, with methods that interpret them."""

    @classmethod
    def read(
        cls,
        stored: Mapping[str, Any],
        fallbacks: Mapping[str, Any],
        name: str,
        rate_unit_hz: float = 1e3,
    ) -> "Attributes":
        """Read a file's attributes, and fill in the user's values for those that are unusable.

        Parameters
        ----------
        stored : mapping
            The attributes as the file has them. A usable one wins over the user's, with a warning
            if the two differ.
        fallbacks : mapping
            The user's values, from `source.attributes`.
        name : str
            The file's name, for warnings.
        rate_unit_hz : float
            The unit of the file's SampleRate, in Hz.
        """
        result = cls(_readable_items(stored))
        has_rate = RATE_RANGE_HZ[0] <= result.number("SampleRate") * rate_unit_hz < RATE_RANGE_HZ[1]
        for spelling, value in fallbacks.items():
            key = match_name(spelling, KNOWN_KEYS)
            if key not in KNOWN_KEYS:
                raise InputError(
                    f"source.attributes.{key} is not known: {suggest(key, KNOWN_KEYS)}"
                )
            if key == "dev":  # The device is not stored, but known from the channels' names.
                continue
            fallback = cls({key: _as_json_value(value)})
            if not result._parsed(key) or (key == "SampleRate" and not has_rate):
                result[key] = fallback[key]
            elif not _agree(result._parsed(key), fallback._parsed(key)):
                log.warning(
                    "%s has %s %s, which stands, and the config %s", name, key, result[key], value
                )
        return result

    def numbers(self, key: str) -> list[float]:
        """Return an attribute's values as numbers, or an empty list if they are not usable.

        Only TriggerTime has several values. Of any other attribute, the first is taken.
        """
        items = self[key] if isinstance(self.get(key), list) else [self.get(key)]
        # "1,000" and "79,5" have no single reading.
        separator = r"[\s,;\[\]()]+" if key == "TriggerTime" else r"[\s;\[\]()]+|,\s"
        words = [word for item in items for word in re.split(separator, str(item)) if word]
        if key != "TriggerTime":
            words = words[:1]
        try:
            values = [float(word) for word in words]
        except ValueError:
            return []
        low, high = USABLE_RANGES.get(key, (0, sys.float_info.max))
        return values if all(low <= abs(value) <= high for value in values) else []

    def number(self, key: str) -> float:
        """Return an attribute's first value as a number, or NaN if it is not usable."""
        return (self.numbers(key) or [math.nan])[0]

    def require_numbers(self, key: str) -> list[float]:
        """Return an attribute's values as numbers, or raise InputError if they are not usable."""
        if not (values := self.numbers(key)):
            raise InputError(
                f"it has no usable attribute {key}: give it in source.attributes, "
                "from the shot's log"
            )
        return values

    @property
    def harmonic(self) -> float:
        """The measured cyclotron harmonic: HarmNum, or else 1 in O mode and 2 in X mode.

        X mode is assumed if there is no Mode. A Mode that is not understood gives NaN.
        """
        if (number := self.number("HarmNum")) > 0:
            return number
        return {"O": 1, "X": 2, "": 2}.get(self._mode(), math.nan)

    def missing_position_keys(self) -> list[str]:
        """Return the names of the attributes that are needed to compute R and z but unusable."""
        missing = [key for key in POSITION_KEYS if not self.numbers(key)]
        return [*missing, "Mode"] if math.isnan(self.harmonic) else missing

    def _mode(self) -> str:
        """Return the polarisation mode in a normal form, such as "X" for "x-mode"."""
        mode = self.get("Mode", "")
        text = "".join(map(str, mode)) if isinstance(mode, list) else str(mode)
        return re.sub(r"[\s_-]|MODE", "", text.upper())

    def _parsed(self, key: str) -> list[Any]:
        """Return an attribute's values in a form that can be compared, or none if unusable."""
        if key == "Mode":
            return [self._mode()] if self._mode() in ("O", "X") else []
        return self.numbers(key)


def configured_device(fallbacks: Mapping[str, Any]) -> str:
    """Return the ECEI array, such as "GT", that `source.attributes` names as `dev`, or else ""."""
    given = (value for key, value in fallbacks.items() if match_name(key, KNOWN_KEYS) == "dev")
    return str(next(given, "")).strip().upper()


def _agree(ours: list[Any], theirs: list[Any]) -> bool:
    if len(ours) != len(theirs) or isinstance(ours[0], str):
        return ours == theirs
    return bool(np.allclose(ours, theirs, rtol=1e-6))


def _readable_items(stored: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the attributes that can be read and are neither empty nor huge, as JSON values."""
    for key in stored:
        try:
            value = stored[key]
        except (OSError, TypeError) as error:  # h5py cannot read its type.
            log.warning("the attribute %s is left out: %s", key, error)
        else:
            if not isinstance(value, h5py.Empty) and np.size(value) <= MAX_VALUES:
                yield match_name(as_text(key), (*KNOWN_KEYS, "RPOS", "ZPOS")), _as_json_value(value)


def _as_json_value(value: Any) -> Any:
    """Return a value as a number, text or list. An array of one element becomes a scalar."""
    array = np.ravel(np.asarray(value, object if isinstance(value, list) else None))
    if array.dtype.kind == "f":  # Go through text, so that a single-precision -0.1 stays -0.1.
        items: list[Any] = [float(str(item)) for item in array]
    elif array.dtype.kind in "biu":
        items = array.tolist()
    else:
        items = [item if isinstance(item, int | float) else as_text(item) for item in array]
    return items[0] if len(items) == 1 else items
