"""Tapers, by SciPy's names."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError, suggest
from delta.model.names import match_name, normalise_name

# The flat top of Heinzel, Ruediger and Schilling (2002).
HFT248D = (
    *(1, 1.985844164102, 1.791176438506, 1.282075284005, 0.667777530266, 0.240160796576),
    *(0.056656381764, 0.008134974479, 0.000624544650, 0.000019808998, 0.000000132974),
)
# The original Delta's names, and NumPy's.
ALIASES: dict[str, list[Any]] = {
    "rectwin": ["boxcar"],
    "hamm": ["hamming"],
    "hanning": ["hann"],
    "hft248d": ["general_cosine", HFT248D],
}
NAMES = (
    *("hann", "hamming", "boxcar", "blackman", "blackmanharris", "flattop", "nuttall", "bartlett"),
    *("barthann", "bohman", "chebwin", "cosine", "dpss", "exponential", "gaussian", "kaiser"),
    *("general_cosine", "general_gaussian", "general_hamming", "kaiser_bessel_derived", "lanczos"),
    *("parzen", "taylor", "triang", "tukey", *ALIASES),
)


def make_window(spec: str | Sequence[str | float], nfft: int) -> NDArray[np.float64]:
    """A name, or a name and its parameters. Periodic unless the name ends in `_symmetric`."""
    if spec == "hann":  # the default should not cost every role the import of scipy.signal
        return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(nfft) / nfft)

    from scipy.signal import get_window

    first, *parameters = [spec] if isinstance(spec, str) else spec or [""]
    spelt = normalise_name(first)
    is_periodic = not spelt.endswith("symmetric")
    bare = spelt.removesuffix("periodic" if is_periodic else "symmetric")
    name = match_name(bare, NAMES)
    try:
        numbers = list(map(_number, parameters))
        is_one_list = name == "general_cosine" and numbers
        terms = [*ALIASES.get(name, [name]), *([numbers] if is_one_list else numbers)]
        window = get_window(tuple(terms) if terms[1:] else terms[0], nfft, is_periodic)
        if not np.isfinite(window).all() or not window.any():
            raise ValueError("its values are all zero or not finite")
    except (ValueError, TypeError, ArithmeticError, MemoryError) as error:
        raise InputError(
            f"stft.window {shorten(repr(spec), 40)} is not usable "
            f"({shorten(str(error), 120)}): "
            + (
                'give its parameters, as in ["kaiser", 14]'
                if name in NAMES
                else suggest(name, NAMES)
            )
        ) from None
    return np.asarray(window, np.float64)


def _number(parameter: str | float) -> float:
    """Some windows count, and take no 4.0 for 4."""
    return int(value) if (value := float(parameter)).is_integer() else value
