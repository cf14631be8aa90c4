"""From a step's settings to second-order sections. SciPy designs them, on rank 0 alone."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from delta.config.steps import StepSettings, as_numbers
from delta.errors import InputError
from delta.spectral.filtering import Filter

NOTCH_QUALITY = 30  # its frequency over its width, unless that is given
MAX_ORDER = 40


@cache
def decimator(factor: int) -> Filter | None:
    """That of scipy.signal.decimate."""
    if factor == 1:
        return None
    from scipy import signal

    return Filter(signal.cheby1(8, 0.05, 0.8 / factor, output="sos"), factor)


def design(step: StepSettings, fs: float, key: str) -> Filter:
    from scipy import signal

    for name in ("band_hz", "cutoff_hz", "frequency_hz", "width_hz"):
        value = getattr(step, name)
        if value is not None and not 0 < np.min(value) <= np.max(value) < fs / 2:
            raise InputError(
                f"{key}.{name} must lie above 0 and below Nyquist's {fs / 2:g} Hz: move it"
                + (", or use lowpass or highpass" if name == "band_hz" else "")
            )
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            if step.frequency_hz:
                quality = step.frequency_hz / step.width_hz if step.width_hz else NOTCH_QUALITY
                sos = np.hstack(signal.iirnotch(step.frequency_hz, quality, fs))[None]
            elif step.kind == "iir":
                sos = _as_scipy_would(as_numbers(step.options) | {"output": "sos"}, fs)
            else:
                edges = step.band_hz or step.cutoff_hz
                sos = signal.butter(step.order, edges, step.kind, output="sos", fs=fs)
        found = Filter(np.asarray(sos, float))
        if not (np.isfinite(sos).all() and sos[:, 0].all() and found.slowest_pole < 1):
            raise ValueError("it would not be stable")
    except (ValueError, TypeError, ArithmeticError, IndexError, AttributeError, Warning) as error:
        remedy = (
            "give options as scipy.signal.iirfilter or iirdesign takes them"
            if step.kind == "iir"
            else "widen it, or lower its order"
        )
        raise InputError(f"{key} cannot be designed ({error}): {remedy}") from None
    return found


def _as_scipy_would(options: dict[str, Any], fs: float) -> Any:
    """Frequencies are fractions of Nyquist's, unless the options have `fs`."""
    from scipy import signal

    if options.get("analog"):
        raise ValueError("an analog filter cannot run on samples")
    if options.get("fs") is not None and abs(options["fs"] / fs - 1) > 1e-4:
        raise ValueError(f"its fs is not the signal's, {fs:g} Hz")
    if options.get("N", 1) > MAX_ORDER:
        raise ValueError(f"its N exceeds {MAX_ORDER}")
    sos = (signal.iirdesign if "wp" in options else signal.iirfilter)(**options)
    if len(sos) > MAX_ORDER:
        raise ValueError(f"it takes {len(sos)} sections, and {MAX_ORDER} are allowed")
    return sos
