"""The original Delta's preprocessing steps, whose keys are SciPy's and scikit-image's arguments."""

from collections.abc import Callable

from delta.config.documents import Document
from delta.config.steps import as_numbers

WAVELET_KEYS = {"wavelet_levels": "levels"} | {k: k for k in ("wavelet", "method", "mode", "sigma")}


def _butterworth(old: Document) -> Document:
    return {"kind": "iir", "options": {"btype": "lowpass"} | as_numbers(old)}


def _designed(old: Document) -> Document:
    return {"kind": "iir", "options": as_numbers(old)}


def _wavelet(old: Document) -> Document:
    given = {WAVELET_KEYS[key]: value for key, value in old.items() if value is not None}
    return {"kind": "wavelet", "wavelet": "db1"} | given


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
