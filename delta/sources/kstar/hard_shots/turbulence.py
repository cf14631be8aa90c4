"""The random parts of a hard shot: its turbulence and its noise."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from delta.sources.kstar.grid import COLUMNS, ROWS
from delta.sources.kstar.hard_shots.geometry import Geometry
from delta.sources.kstar.hard_shots.truth import Turbulence
from delta.sources.kstar.simulator import CHUNK_SIZE, FS

# Each chunk has a record of turbulence of its own, which fades into the next one's over this many
# samples. The weights are a sine and a cosine, so the variance stays constant.
FADE_SAMPLES = 800
RECORD_SAMPLES = CHUNK_SIZE + FADE_SAMPLES
BAND_WIDTHS = 4.5  # The spectrum is cut off this many standard deviations from its centre.


def white_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return Gaussian noise of unit variance, whose tails end at 4.3.

    Picking from a table of quantiles is three times as fast as `standard_normal`.
    """
    return _quantiles().take(rng.integers(2**16, size=shape, dtype=np.uint16), mode="wrap")


@cache
def _quantiles() -> NDArray[np.float32]:
    return np.asarray(special.ndtri((np.arange(2**16) + 0.5) / 2**16), np.float32)


class Eddies:
    """The relative fluctuation that turbulence causes in each channel."""

    def __init__(self, turbulence: Turbulence, geometry: Geometry, seed: int) -> None:
        self._seed = seed
        R, z = geometry.positions()
        self._across = _mixing_matrix(R[0], turbulence.horizontal_length, turbulence.falloff)
        self._along = np.stack(
            [_mixing_matrix(each, turbulence.vertical_length, turbulence.falloff) for each in z.T]
        )
        f = np.fft.rfftfreq(RECORD_SAMPLES, 1 / FS)
        widths = (f - turbulence.hz) / turbulence.width_hz
        first, last = np.flatnonzero((np.abs(widths) < BAND_WIDTHS) & (f > 0))[[0, -1]]
        self._bins = slice(first, last)
        shape = np.exp(-(widths[self._bins] ** 2) / 4)
        shape *= turbulence.rms * RECORD_SAMPLES / (2 * np.linalg.norm(shape))
        delay_s = (z / turbulence.velocities).T[..., None]
        self._filter = (shape * np.exp(-2j * np.pi * f[self._bins] * delay_s)).astype("c8")
        self._tails: dict[int, NDArray[np.float32]] = {}  # The end of the latest record.

    def chunk(self, index: int) -> NDArray[np.float32]:
        """Return a chunk from the second on, as (row, column, time). In order is quickest."""
        tail = self._tails.get(index - 1)
        if tail is None:
            tail = self._record(index - 1)[..., CHUNK_SIZE:]
        record = self._record(index)
        self._tails = {index: record[..., CHUNK_SIZE:]}
        angle = np.linspace(0, np.pi / 2, FADE_SAMPLES, dtype="f4")
        record[..., :FADE_SAMPLES] *= np.sin(angle)
        record[..., :FADE_SAMPLES] += np.cos(angle) * tail
        return record[..., :CHUNK_SIZE]

    def _record(self, index: int) -> NDArray[np.float32]:
        rng = np.random.default_rng([self._seed, 2, index])
        white = white_noise(rng, (COLUMNS, ROWS * 2 * self._filter.shape[-1]))
        mixed = self._along @ (self._across @ white).reshape(COLUMNS, ROWS, -1)
        spectrum = np.zeros((COLUMNS, ROWS, RECORD_SAMPLES // 2 + 1), "c8")
        np.multiply(mixed.view("c8"), self._filter, out=spectrum[..., self._bins])
        return np.asarray(fft.irfft(spectrum, overwrite_x=True)).swapaxes(0, 1)


def _mixing_matrix(at: NDArray[np.float64], length: float, falloff: float) -> NDArray[np.float32]:
    """Return the matrix that gives independent noise at these places the wanted correlation."""
    values, vectors = np.linalg.eigh(np.exp(-((np.abs(at - at[:, None]) / length) ** falloff)))
    # The symmetric root is unique, so the shot does not depend on the signs that LAPACK chooses.
    return np.asarray(vectors * np.sqrt(values.clip(0)) @ vectors.T, np.float32)
