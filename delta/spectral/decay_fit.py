"""Fit the decay of the coherence with distance from a reference channel.

The model is coherence = c0 exp(-(distance / length) ** shape). Instrument noise lowers c0 and not
the length. The data are squared coherences, because their noise floor can be subtracted exactly.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from delta.spectral.signal import Floats

# The decay is an exponential, a Gaussian or, less probably, something between.
SHAPES = np.array([1, 1.25, 1.5, 1.75, 2])
SHAPE_PRIOR = np.array([0.44, 0.04, 0.04, 0.04, 0.44])
# Channels differ in their noise, by an unknown one of these shares. That scatters the coherences.
NOISE_SPREADS = np.array([0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
SPREAD_PRIOR = np.array([0.05, 0.05, 0.15, 0.5, 0.2, 0.05])
MIN_NOISE_SHARE = 0.02
# The lengths that are tried reach this factor beyond the nearest and the farthest channel.
LENGTH_MARGIN = 5
N_LENGTHS = 1000
# A channel that is this far below the others' curve has an unnoticed fault, and is left out.
OUTLIER_DEVIATIONS = 4
MAX_OUTLIERS = 2
MIN_CHANNELS = 4
QUANTILES = (0.025, 0.1587, 0.5, 0.8413, 0.975)


class Intercept(NamedTuple):
    """The squared coherence at zero distance, with its standard deviation."""

    value: float
    error: float


class Decay(NamedTuple):
    """A length and its standard deviation, its 95 % interval, and the fitted intercept."""

    length: float
    error: float
    lowest: float
    highest: float
    intercept: Intercept


@dataclass(frozen=True, eq=False)
class Profile:
    """The coherence of a reference with the other channels on a line through it.

    Attributes
    ----------
    offsets
        Each channel's signed distance from the reference.
    squared
        Its squared coherence without the noise floor, as a mean over frequency bins.
    taper
        The factor by which its delay has lowered its coherence.
    n_effective
        Its effective number of independent segments.
    n_bins
        The effective number of independent frequency bins.
    """

    offsets: Floats
    squared: Floats
    taper: Floats
    n_effective: Floats
    n_bins: float

    def fit(self, intercept: Intercept | None = None, max_outliers: int = MAX_OUTLIERS) -> Decay:
        """Return the length, given the intercept if another line has measured it.

        Every length, shape and scatter on a grid is weighted by its likelihood. So the error also
        holds what the data leave open about the last two.
        """
        distances = np.abs(self.offsets)
        limits = distances.min() / LENGTH_MARGIN, distances.max() * LENGTH_MARGIN
        lengths = np.geomspace(*limits, N_LENGTHS)
        decays = np.exp(-2 * (distances / lengths[:, None]) ** SHAPES[:, None, None])
        models = decays * self.taper**2  # (shape, length, channel)

        # The covariance depends on the answer, so the first round takes it from the data.
        expected = np.clip(self.squared, 0, 1)
        covariance = np.diag((2 * expected + 1 / self.n_effective) / self.n_effective / self.n_bins)
        level = expected.max()
        likeliest = [int(np.argmax(SPREAD_PRIOR))]
        for tried in (likeliest, likeliest, list(range(len(NOISE_SPREADS)))):
            spreads = NOISE_SPREADS[tried]
            scatter = expected * max(1 - np.sqrt(level), MIN_NOISE_SHARE)
            covariances = [covariance + np.diag((each * scatter) ** 2) for each in spreads]
            fits = [self._fit_intercept(models, each, intercept) for each in covariances]
            log_weight, levels, variances = np.array(fits).swapaxes(0, 1)
            weight = np.exp(log_weight - log_weight.max()) * SHAPE_PRIOR[:, None]
            weight *= SPREAD_PRIOR[tried, None, None]
            weight /= weight.sum()
            best = np.unravel_index(np.argmax(weight), weight.shape)
            level = levels[best]
            expected = level * models[best[1:]]
            between = np.abs(self.offsets - self.offsets[:, None]) / lengths[best[2]]
            mutual = np.sqrt(level) * np.exp(-(between ** SHAPES[best[1]]))
            covariance = self._covariance(np.sqrt(expected), mutual * np.outer(*[self.taper] * 2))

        scatter = expected * max(1 - np.sqrt(level), MIN_NOISE_SHARE) * NOISE_SPREADS[likeliest]
        precision = np.linalg.pinv(covariance + np.diag(scatter**2), hermitian=True)
        deviations = precision @ (self.squared - expected) / np.sqrt(np.diag(precision))
        if (
            max_outliers
            and len(distances) > MIN_CHANNELS
            and deviations.min() < -OUTLIER_DEVIATIONS
        ):
            return self._without(int(np.argmin(deviations))).fit(intercept, max_outliers - 1)

        by_length = weight.sum(axis=(0, 1))
        below = np.cumsum(by_length) - by_length / 2
        lowest, lower, middle, upper, highest = np.interp(QUANTILES, below, lengths).tolist()
        mean = float(np.sum(weight * levels))
        error = float(np.sqrt(np.sum(weight * (variances + (levels - mean) ** 2))))
        # If two shapes fit, the distribution has long tails, which the error must also cover.
        length_error = max((upper - lower) / 2, (highest - lowest) / 4)
        return Decay(middle, length_error, lowest, highest, Intercept(mean, error))

    def _without(self, channel: int) -> "Profile":
        arrays = self.offsets, self.squared, self.taper, self.n_effective
        offsets, squared, taper, n_effective = (np.delete(each, channel) for each in arrays)
        return Profile(offsets, squared, taper, n_effective, self.n_bins)

    def _fit_intercept(
        self, models: Floats, covariance: Floats, prior: Intercept | None
    ) -> tuple[Floats, Floats, Floats]:
        """Return each model's log-likelihood, its best intercept, and that intercept's variance."""
        variances, axes = np.linalg.eigh(covariance)
        variances = np.maximum(variances, 1e-9 * variances.max())
        whitening = axes / np.sqrt(variances)
        data, shapes = self.squared @ whitening, models @ whitening
        # Any intercept lies between 0 and 1.
        known, known_error = prior or (0.5, 1.0)
        information = np.einsum("...i,...i", shapes, shapes) + known_error**-2
        projection = shapes @ data + known / known_error**2
        level = np.clip(projection / information, 0, 1)
        chi2 = data @ data - 2 * level * projection + level**2 * information
        return -(chi2 + np.log(variances).sum()) / 2, level, 1 / information

    def _covariance(self, c: Floats, mutual: Floats) -> Floats:
        """Return the covariance of the squared coherences, which all share the reference.

        `c` are the true coherences with the reference, and `mutual` those among the channels.
        """
        np.fill_diagonal(mutual, 1)
        product = np.outer(c, c)
        rest = 1 - c**2 - c[:, None] ** 2
        # This is Pearson and Filon's covariance of two correlation coefficients.
        shared = mutual * rest - product * (rest - mutual**2) / 2
        n = np.sqrt(np.outer(self.n_effective, self.n_effective))
        return np.asarray((2 * product * shared / n + (mutual / n) ** 2) / self.n_bins)
