"""Measures each channel's noise, and the steps to which its samples may be rounded."""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.checksums import checksum
from delta.model.messages import Header
from delta.model.reduction import Rounding
from delta.sources.base import Source
from delta.spectral.builds import Precision
from delta.spectral.signal import Floats
from delta.spectral.stft import Stft
from delta.spectral.windows import make_window

MAX_NFFT = 512
MIN_NFFT = 16
MIN_SEGMENTS = 8
PERCENTILE = 10
# Another estimate of the same noise may come out this much lower.
SAFETY = 0.95
N_SAMPLED_CHUNKS = 15
# Steps of real numbers lie on a grid, so that machines that round differently agree on them.
STEPS_PER_OCTAVE = 8


def noise_of(samples: NDArray[Any]) -> Floats:
    """Return the deviation of white noise at the tenth percentile of each row's spectrum.

    Lines and turbulence do not raise it. It is 0 for a row that is constant, is not finite, or is
    too short to have a spectrum.
    """
    n_rows, n_samples = samples.shape
    nfft = min(2 ** max((n_samples // MIN_SEGMENTS).bit_length() - 1, 0), MAX_NFFT)
    if nfft < MIN_NFFT:
        return np.zeros(n_rows)
    # Single precision's own rounding could pass for the noise of finer samples.
    precision: Precision = "single" if samples.itemsize <= 2 else "double"
    rows = np.arange(n_rows, dtype=np.int32)
    bins = range(1, nfft // 2)
    spectra = Stft(2.0, make_window("hann", nfft), nfft, "constant", rows, bins, precision)(samples)
    # At a sample rate of 2, white noise has its deviation as its amplitude.
    floor = np.percentile(spectra.amplitude[:, : len(bins)], PERCENTILE, axis=1) * spectra.scale
    return np.asarray(np.nan_to_num(floor, posinf=0))


def steps_for(samples: NDArray[Any], tolerance: float) -> Floats:
    """Return each row's largest step whose half is within `tolerance` of the row's noise, or 0."""
    bound = SAFETY * tolerance * noise_of(samples)
    if samples.dtype.kind != "f":
        # An odd step changes an integer by half of one less at most.
        return np.where(bound >= 1, 2 * np.floor(bound) + 1, 0.0)
    with np.errstate(divide="ignore"):
        return np.asarray(2 ** (np.floor(STEPS_PER_OCTAVE * np.log2(2 * bound)) / STEPS_PER_OCTAVE))


def as_lossy(header: Header, source: Source, tolerance: float) -> Header:
    """Return the header of a source's stream once its samples are rounded.

    The exact chunks' checksums become its digest, and the tolerance goes into its identity.
    """
    if header.rounding:
        raise InputError(
            f"{header.source} has been rounded already, and the errors would add up: remove "
            "transport.tolerance"
        )
    timebase = header.timebase
    found = []
    for index in np.unique(np.linspace(0, timebase.n_chunks - 1, N_SAMPLED_CHUNKS).astype(int)):
        with suppress(InputError):  # That is reported when the chunk is to be sent.
            found.append(steps_for(source.read(timebase.chunk(int(index))), tolerance))
    steps = np.sort(found, axis=0)[len(found) // 2] if found else np.zeros(len(header.channels))
    rounding = Rounding(tolerance, steps.tolist())
    return replace(
        header,
        identity=checksum(msgspec.json.encode([header.identity, rounding])),
        digest=checksum(msgspec.json.encode([header.digest, header.checksums])),
        checksums=[],
        rounding=rounding,
    )
