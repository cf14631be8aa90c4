"""Designs the IIR filters of `preprocess`, as second-order sections.

SciPy is imported inside the functions. Only rank 0 calls them, so the workers never load it.
"""

import warnings
from functools import cache
from typing import Any

import numpy as np

from delta.config.steps import StepSettings, as_numbers
from delta.errors import InputError
from delta.spectral.filtering import Filter

DEFAULT_NOTCH_QUALITY = 30  # A notch's frequency divided by its width.
MAX_ORDER = 40


@cache
def design_decimator(factor: int) -> Filter | None:
    """Return the filter that scipy.signal.decimate uses for this factor, or None for 1."""
    if factor == 1:
        return None
    from scipy import signal

    return Filter(signal.cheby1(8, 0.05, 0.8 / factor, output="sos"), factor)


def design_filter(step: StepSettings, fs: float, key: str) -> Filter:
    """Return a step's filter for samples at `fs` Hz, or raise an InputError that names `key`."""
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
                quality: float = DEFAULT_NOTCH_QUALITY
                if step.width_hz:
                    quality = step.frequency_hz / step.width_hz
                sos = np.hstack(signal.iirnotch(step.frequency_hz, quality, fs))[None]
            elif step.kind == "iir":
                sos = _design_from_scipy_options(as_numbers(step.options) | {"output": "sos"}, fs)
            else:
                edges = step.band_hz or step.cutoff_hz
                sos = signal.butter(step.order, edges, step.kind, output="sos", fs=fs)
        designed = Filter(np.asarray(sos, float))
        if not (np.isfinite(sos).all() and sos[:, 0].all() and designed.slowest_pole < 1):
            raise ValueError("it would not be stable")
    except (ValueError, TypeError, ArithmeticError, IndexError, AttributeError, Warning) as error:
        remedy = (
            "give options as scipy.signal.iirfilter or iirdesign takes them"
            if step.kind == "iir"
            else "widen it, or lower its order"
        )
        raise InputError(f"{key} cannot be designed ({error}): {remedy}") from None
    return designed


def _design_from_scipy_options(options: dict[str, Any], fs: float) -> Any:
    """Return the sections that SciPy's iirdesign or iirfilter gives for these arguments.

    As in SciPy, frequencies are fractions of the Nyquist frequency unless the options have `fs`.
    """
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
