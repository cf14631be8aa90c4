"""Tapers, by SciPy's names."""

from collections.abc import Sequence
from textwrap import shorten

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError


def make_window(spec: str | Sequence[str | float], nfft: int) -> NDArray[np.float64]:
    """A name, or a name and its parameters. Periodic unless the name ends in `_symmetric`."""
    if spec == "hann":  # the default should not cost every role the import of scipy.signal
        return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(nfft) / nfft)

    from scipy.signal import get_window

    try:
        first, *parameters = [spec] if isinstance(spec, str) else spec
        name = str(first).removesuffix("_symmetric")
        window = get_window((name, *parameters) if parameters else name, nfft, name == first)
        if not np.isfinite(window).all() or not window.any():
            raise ValueError("its values are all zero or not finite")
    except (ValueError, TypeError) as error:
        raise InputError(
            f"stft.window {shorten(repr(spec), 40)} is not usable "
            f"({shorten(str(error), 120)}): name a window of "
            'scipy.signal.get_window, such as "hann", "hamming" or ["kaiser", 14]'
        ) from None
    return np.asarray(window, np.float64)
