"""The coherence and the phase of a whole band, with their errors and significance levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.segments import significance
from delta.physics.averages import Average, coherence_of, phase_interval, phase_of
from delta.spectral.signal import Floats, Mask

NORMAL_95_PERCENT = 1.645
# A phase turns if this share of the coherent power is in quadrature to the band's mean phase, if
# that is so far above the noise, and if the band's coherence loses this much.
MIN_QUADRATURE_SHARE = 0.2
TURN_DEVIATIONS = 5
MIN_COHERENCE_LOST = 0.1


@dataclass(frozen=True, eq=False)
class BandSums:
    """The spectra of pairs, summed over the bins of a band that belong in a sum.

    Every result has one value for each pair, which is NaN if the pair has no such bin.
    """

    average: Average

    @cached_property
    def coherence(self) -> Floats:
        """The coherence of the summed spectra, which a phase that turns across the band lowers."""
        return coherence_of(*(spectrum.sum(axis=1) for spectrum in self._spectra))

    @cached_property
    def phase(self) -> Floats:
        """The phase of the summed cross-spectrum, in rad."""
        return phase_of(self._spectra[0].sum(axis=1), self.coherence)

    @cached_property
    def significance(self) -> Floats:
        """The value that `coherence` stays below 95 % of the time, for unrelated signals."""
        return significance(self.average.n_effective * self._n_bins)

    @property
    def phase_error(self) -> Floats:
        """Half the width of the interval that holds the true phase 68 % of the time, in rad."""
        # Only the noise in quadrature moves the phase, and a line has less of it than its band.
        noise = self._shares * np.sqrt(np.maximum(1 - (self._aligned**2).real, 0))
        variance = self.average.segmenting.band_variance(noise) * self._n_bins
        n_effective = self.average.n_effective * self._n_bins
        return phase_interval(self.coherence, variance, n_effective)

    @cached_property
    def broadband_coherence(self) -> Floats:
        """The RMS of the bins' coherences, weighted by power and without the noise's share."""
        squared = unbiased_square(np.abs(self._aligned), self.average.n_effective[:, None])
        return np.asarray(np.sqrt(np.clip(np.sum(self._weights * squared, axis=1), 0, 1)))

    @property
    def broadband_significance(self) -> Floats:
        """The value that `broadband_coherence` stays below 95 % of the time, likewise."""
        n = self.average.n_effective
        with np.errstate(invalid="ignore", divide="ignore"):
            # Each squared coherence has a beta distribution, with the mean 1 / n.
            relative_variance = self._variance_of_mean * (n - 1) / (n + 1)
            level = _gamma_quantile(relative_variance, NORMAL_95_PERCENT) / n
        return np.asarray(np.sqrt(np.minimum(unbiased_square(np.sqrt(level), n), 1)))

    @property
    def phase_turns(self) -> Mask:
        """Whether the phase turns so far across the band that `coherence` is too low."""
        with np.errstate(invalid="ignore", divide="ignore"):
            noise = 1 / (2 * self.average.n_effective)
        quadrature = np.sum(self._weights * self._aligned.imag**2, axis=1)
        return np.asarray(
            (quadrature > noise * _gamma_quantile(2 * self._variance_of_mean, TURN_DEVIATIONS))
            & (quadrature - noise > MIN_QUADRATURE_SHARE * self.broadband_coherence**2)
            & (self.broadband_coherence - self.coherence > MIN_COHERENCE_LOST)
        )

    @cached_property
    def _spectra(self) -> list[NDArray[Any]]:
        average = self.average
        return [each * average.summed for each in (average.S, average.Sxx, average.Syy)]

    @cached_property
    def _shares(self) -> Floats:
        """Each bin's sqrt(Sxx Syy), relative to that of the sums."""
        _, Sxx, Syy = self._spectra
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.sqrt(Sxx / Sxx.sum(1)[:, None] * (Syy / Syy.sum(1)[:, None])))

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray(self._shares / self._shares.sum(axis=1, keepdims=True))

    @cached_property
    def _n_bins(self) -> Floats:
        """How many independent bins the sum is worth: the more, the flatter the spectrum."""
        return np.asarray(1 / self.average.segmenting.band_variance(self._shares))

    @cached_property
    def _aligned(self) -> NDArray[Any]:
        """Each bin's complex coherence, with the phase of the sum taken off."""
        coherence = np.nan_to_num(self.average.coherence)
        return np.asarray(coherence * np.exp(1j * (np.angle(self.average.S) - self.phase[:, None])))

    @cached_property
    def _variance_of_mean(self) -> Floats:
        """The variance of the weighted mean of squared coherences, relative to that of one."""
        return self.average.segmenting.band_variance(self._weights, of_squares=True)


def unbiased_square(coherence: Floats, n_effective: Floats) -> Floats:
    """Return the squared coherence without its noise floor, so that its mean is 0 for noise."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray((n_effective * coherence**2 - 1) / (n_effective - 1))


def _gamma_quantile(variance: Floats, deviations: float) -> Floats:
    """Return a quantile of a gamma distribution with the mean 1, after Wilson and Hilferty."""
    return np.asarray((1 - variance / 9 + deviations * np.sqrt(variance) / 3) ** 3)
