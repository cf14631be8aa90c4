"""The original Delta's preprocessing steps, whose keys are SciPy's and scikit-image's arguments."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

Document = dict[str, Any]

WAVELET_KEYS = {"wavelet_levels": "levels"} | {k: k for k in ("wavelet", "method", "mode", "sigma")}


def _butterworth(old: Document) -> Document:
    return {"kind": "iir", "options": {"btype": "lowpass"} | _numbers(old)}


def _designed(old: Document) -> Document:
    return {"kind": "iir", "options": _numbers(old)}


def _wavelet(old: Document) -> Document:
    given = {WAVELET_KEYS[key]: value for key, value in old.items() if value is not None}
    return {"kind": "wavelet", "wavelet": "db1"} | given


def _numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_numbers, value))
    with suppress(ValueError):
        if isinstance(value, str | float):
            return int(number) if (number := float(value)).is_integer() else number
    return value


# The keys that count, those that do nothing, and what turns the former into today's step.
STEPS: dict[str, tuple[list[str], list[str], Callable[[Document], Document]]] = {
    "bandpass_fir": (["N", "Wn", "btype", "analog", "fs"], ["output"], _butterworth),
    "bandpass_iir": (
        ["wp", "ws", "gpass", "gstop", "ftype", "analog", "fs"],
        ["output"],
        _designed,
    ),
    "wavelet": (
        [*WAVELET_KEYS],
        ["rescale_sigma", "multichannel", "channel_axis", "convert2ycbcr"],
        _wavelet,
    ),
}
