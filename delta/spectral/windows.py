"""Window functions for the STFT, chosen by SciPy's names or by a few other accepted names."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError, suggest
from delta.model.names import match_name, normalise_name

# These are the cosine coefficients of a flat-top window (Heinzel, Ruediger and Schilling, 2002).
HFT248D = (
    1, 1.985844164102, 1.791176438506, 1.282075284005, 0.667777530266, 0.240160796576,
    0.056656381764, 0.008134974479, 0.000624544650, 0.000019808998, 0.000000132974,
)  # fmt: skip
# Every config accepts these other names too. Each maps to SciPy's name and parameters.
ALIASES: dict[str, list[Any]] = {
    "rectwin": ["boxcar"],
    "hamm": ["hamming"],
    "hanning": ["hann"],
    "hft248d": ["general_cosine", HFT248D],
}
NAMES = (
    "hann", "hamming", "boxcar", "blackman", "blackmanharris", "flattop", "nuttall", "bartlett",
    "barthann", "bohman", "chebwin", "cosine", "dpss", "exponential", "gaussian", "kaiser",
    "general_cosine", "general_gaussian", "general_hamming", "kaiser_bessel_derived", "lanczos",
    "parzen", "taylor", "triang", "tukey", *ALIASES,
)  # fmt: skip


def make_window(spec: str | Sequence[str | float], nfft: int) -> NDArray[np.float64]:
    """Return a window of `nfft` samples, or raise InputError if `spec` gives no usable one.

    `spec` is a name such as "hann", or a name and its parameters such as ["kaiser", 14]. The
    window is periodic unless the name ends in `_symmetric`. It may also be the window's values.
    """
    if is_list_of_values(spec):
        return _checked_values(np.array(spec, np.float64), nfft)
    if spec == "hann":  # The default must not cost every role the import of scipy.signal.
        return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(nfft) / nfft)

    from scipy.signal import get_window

    terms_given = [spec] if isinstance(spec, str) else spec
    first, *parameters = terms_given or [""]
    full_name = normalise_name(first)
    is_periodic = not full_name.endswith("symmetric")
    bare_name = full_name.removesuffix("periodic" if is_periodic else "symmetric")
    name = match_name(bare_name, NAMES)
    try:
        numbers: list[Any] = list(map(_parse_number, parameters))
        if name == "general_cosine" and numbers:
            numbers = [numbers]  # SciPy takes these coefficients as one list.
        terms = (*ALIASES.get(name, [name]), *numbers)
        window = get_window(terms if terms[1:] else terms[0], nfft, is_periodic)
        if not np.isfinite(window).all() or not window.any():
            raise ValueError("its values are all zero or not finite")
    except (ValueError, TypeError, ArithmeticError, MemoryError) as error:
        if name in NAMES:
            remedy = 'give its parameters, as in ["kaiser", 14]'
        else:
            remedy = suggest(name, NAMES)
        raise InputError(
            f"stft.window {shorten(repr(spec), 40)} is not usable "
            f"({shorten(str(error), 120)}): {remedy}"
        ) from None
    return np.asarray(window, np.float64)


def is_list_of_values(spec: Any) -> bool:
    """Return whether a window is given by its values, and not by a name."""
    is_list = isinstance(spec, list | tuple | np.ndarray) and len(spec) > 1
    return is_list and not any(isinstance(value, str) for value in spec)


def _checked_values(window: NDArray[np.float64], nfft: int) -> NDArray[np.float64]:
    if len(window) != nfft:
        raise InputError(f"stft.window has {len(window)} values: give {nfft}, or change stft.nfft")
    if not np.isfinite(window).all() or not window.any():
        raise InputError("stft.window has values that are all zero or not finite: correct them")
    return window


def _parse_number(parameter: str | float) -> float:
    """Return a parameter as an int if it is whole, because SciPy refuses 4.0 for a count."""
    value = float(parameter)
    return int(value) if value.is_integer() else value
