"""The correlation lengths of broadband fluctuations around one channel. See docs/maths.md."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.model.channels import Channels, Indices
from delta.physics.averages import Average
from delta.physics.band_statistics import unbiased_square
from delta.physics.usable_bins import NO_POWER
from delta.spectral.broadband import broadest_feature, in_lines, peak_of, running_median, widen
from delta.spectral.decay_fit import Decay, Intercept, Profile
from delta.spectral.phase_slope import TOO_LONG, DelayFit
from delta.spectral.signal import Floats, Mask

DIRECTIONS = ("vertical", "horizontal")
NEAR_DISTANCES = 1.3  # The nearest channels lie within this many times the shortest distance.
FAR_SHARE = 2 / 3  # The far ones lie beyond this share of the longest distance.
MIN_FAR_DISTANCES = 3
DEVIATIONS = 5
SMOOTHED_VALUES = 400  # A coherence is smoothed over about this many segments times bins.
MIN_REACH = 3
MAX_RELATIVE_ERROR = 0.3
MAX_BOUND_FACTOR = 2  # A bound is given if it is within this factor of the spacing or the view.
# What the far channels share is pick-up if it falls by less than this factor among them.
MAX_PICKUP_FALL = 1.25

TOO_FEW_CHANNELS = "too few good channels lie in this direction"
ONLY_LINES = "the band holds too few frequencies beside its lines: widen it"
NO_COHERENCE = "no neighbour is coherent: it is shorter than the spacing, or the band is only noise"
TOO_SHORT = "it is shorter than the spacing of the channels can resolve"
TOO_WIDE = "it is longer than the view, or all channels pick up one signal"
TOO_NOISY = "the coherence is too noisy: lengthen the window or widen the band"


class Length(NamedTuple):
    """A length and its error in m, or NaN with the reason and perhaps a bound."""

    value: float = np.nan
    error: float = np.nan
    bound: float = np.nan
    reason: str = ""


def lines_through(channels: Channels, ref: int) -> dict[str, tuple[Indices, Floats]]:
    """Return the other channels in a channel's column and row, and their signed distances in m."""
    every = np.arange(len(channels), dtype=np.int32)
    offsets = channels.distances(np.full_like(every, ref), every, "a correlation length")
    R, z = np.nan_to_num(channels.positions - channels.positions[:, [ref]])
    lines = {}
    for name, is_along in zip(DIRECTIONS, (abs(z) >= abs(R), abs(z) < abs(R)), strict=True):
        found = every[is_along & np.isfinite(offsets)]
        if len(found):
            nearest = found[np.argmin(abs(offsets[found]))]
            aside = abs(R[found] * z[nearest] - z[found] * R[nearest]) / offsets[nearest] ** 2
            found = found[aside < 0.5]  # This is in units of the nearest channel's distance.
        lines[name] = found, offsets[found]
    return lines


def correlation_lengths(average: Average) -> xr.Dataset:
    """Return the vertical and the horizontal correlation length at the pairs' one `ref` channel.

    The pairs must be the reference with itself, and with the channels of `lines_through`.
    """
    ref = int(average.ref[0])
    variables: dict[str, Any] = {}
    for name, length in _lengths(average, ref).items():
        variables[name] = (), length.value, {"units": "m"}
        variables[f"{name}_error"] = (), length.error, {"units": "m"}
        variables[f"{name}_bound"] = (), length.bound, {"units": "m"}
        variables[f"{name}_reason"] = length.reason
    R, z = (((), each, {"units": "m"}) for each in average.channels.positions[:, ref])
    coordinates = {"ref": average.channels.names[ref], "R": R, "z": z}
    return xr.Dataset(variables, coordinates, average.attributes)


@dataclass(frozen=True, eq=False)
class _Line:
    """The spectra of the reference with the good channels on a line, as (channel, frequency)."""

    offsets: Floats
    S: NDArray[Any]
    norm: Floats
    n_effective: Floats

    @property
    def is_near(self) -> Mask:
        return np.asarray(abs(self.offsets) < NEAR_DISTANCES * abs(self.offsets).min())

    @property
    def is_far(self) -> Mask:
        distances = abs(self.offsets)
        limit = max(FAR_SHARE * distances.max(), MIN_FAR_DISTANCES * distances.min())
        return np.asarray(distances > limit)

    @property
    def squared(self) -> Floats:
        """The squared coherence without its noise floor."""
        return unbiased_square(np.abs(self.S) / self.norm, self.n_effective[:, None])

    @property
    def near(self) -> Floats:
        """The same, as a mean over the nearest channels."""
        return np.asarray(self.squared[self.is_near].mean(axis=0))


def _lengths(average: Average, ref: int) -> dict[str, Length]:
    """Return the length in each direction."""
    norms = np.sqrt(average.Sxx) * np.sqrt(average.Syy)
    reasons = average.reasons()
    is_good = (reasons == "") & (norms > 0).any(axis=1)
    if not is_good.any():
        reason = str(reasons[np.searchsorted(average.cmp, ref)]) or NO_POWER
        return dict.fromkeys(DIRECTIONS, Length(reason=reason))
    is_usable = _broadband_bins(average, is_good) & (norms[is_good] > 0).all(axis=0)
    norms = np.where(is_usable, norms, np.inf)
    lines = {}
    for name, (channels, offsets) in lines_through(average.channels, ref).items():
        pairs = np.searchsorted(average.cmp, channels)
        pairs, offsets = pairs[is_good[pairs]], offsets[is_good[pairs]]
        if len(pairs):
            lines[name] = _Line(offsets, average.S[pairs], norms[pairs], average.n_effective[pairs])

    results = dict.fromkeys(DIRECTIONS, Length(reason=TOO_FEW_CHANNELS))
    if not lines:
        return results
    if is_usable.sum() <= average.segmenting.lobe:
        return results | dict.fromkeys(lines, Length(reason=ONLY_LINES))
    pickup = _pickup(_longest(lines), is_usable)
    cleaned = {name: replace(line, S=line.S - pickup) for name, line in lines.items()}
    results |= _fit_lines(average, cleaned, is_usable)
    if pickup.any():
        # The tail of a long correlation could pass for pick-up, so the error allows for that.
        for name, uncleaned in _fit_lines(average, lines, is_usable).items():
            shift = np.nan_to_num(uncleaned.value - results[name].value)
            results[name] = results[name]._replace(error=np.hypot(results[name].error, shift / 4))
    return results


def _longest(lines: dict[str, _Line]) -> _Line:
    return max(lines.values(), key=lambda line: len(line.offsets))


def _broadband_bins(average: Average, is_good: Mask) -> Mask:
    """Return the bins that all the good pairs can use, and in which no channel has a line."""
    usable = average.usable
    power = usable.power[average.cmp[is_good]]
    is_line = in_lines(power, average.n_effective[is_good], usable.lobe).any(axis=0)
    is_usable = average.is_usable[is_good].all(axis=0) & average.has_phase
    return np.asarray(is_usable & ~is_line[usable.columns(average.bins)])


def _pickup(line: _Line, is_usable: Mask) -> Floats:
    """Return the broadband cross-power that every far channel has in phase, or zeros if none."""
    pickup = np.zeros(len(is_usable))
    far = np.flatnonzero(line.is_far)
    if len(far) < 2:
        return pickup
    far = far[np.argsort(abs(line.offsets[far]))]
    level = np.median((line.S[far].real / line.norm[far])[:, is_usable], axis=1)
    nearer, farther = (half.mean() for half in np.array_split(level, 2))
    noise = np.sqrt(1 / (line.n_effective[far].min() * is_usable.sum()))
    is_flat = nearer < MAX_PICKUP_FALL * farther + noise
    shared = running_median(line.S[far].real.mean(axis=0)[is_usable], 2 * MIN_REACH)
    beside = np.abs(line.S[line.is_near]).mean(axis=0)[is_usable]
    if farther > DEVIATIONS * noise and is_flat and peak_of(beside - 2 * shared) > 0:
        pickup[is_usable] = shared
    return pickup


def _turbulent_bins(strongest: _Line, longest: _Line, is_usable: Mask, lobe: int) -> Mask:
    """Return the bins of the broadest coherent feature, without those that reach farther.

    A mode or a crash is coherent across the view, even if it is too weak or wide to be a line.
    """
    n = strongest.n_effective.min()
    reach = max(round(SMOOTHED_VALUES / n / 2), MIN_REACH)
    near = np.zeros(len(is_usable))
    near[is_usable] = running_median(strongest.near[is_usable], reach)
    far = longest.squared[longest.is_far].mean(axis=0) if longest.is_far.any() else 0 * near

    def reaches_beyond(share: float) -> Mask:
        usual = share * np.maximum(near, 0)
        return widen(is_usable & (far > usual + DEVIATIONS * np.sqrt(usual / n + n**-2 / 2)), 1)

    # Only if nothing decays within the view is the feature one that does not.
    for candidates in (is_usable & ~reaches_beyond(np.exp(-2)), is_usable):
        is_kept = candidates.copy()
        if candidates.any():
            noise = np.sqrt((2 * max(peak_of(near[candidates]), 0) / n + n**-2) / reach)
            is_kept[candidates] = broadest_feature(near[candidates], noise)
        if is_kept.sum() > 2 * lobe + reach:
            break
    else:
        is_kept = is_usable.copy()  # The band is narrow, or too weak to show its shape.
    share = np.median(far[is_kept] / np.maximum(near[is_kept], 1 / n))
    return is_kept & ~reaches_beyond(max(share, 0))


def _fit_lines(average: Average, lines: dict[str, _Line], is_usable: Mask) -> dict[str, Length]:
    """Fit the more coherent direction, and then the other with the same bins and intercept."""
    names = sorted(lines, key=lambda name: -np.median(lines[name].near[is_usable]))
    first = lines[names[0]]
    is_kept = _turbulent_bins(first, _longest(lines), is_usable, average.segmenting.lobe)
    if is_kept.sum() <= average.segmenting.lobe:
        return dict.fromkeys(lines, Length(reason=ONLY_LINES))
    weights = is_kept / is_kept.sum()
    noise = np.sqrt(average.segmenting.band_variance(weights, of_squares=True))
    if first.near @ weights < DEVIATIONS * noise / (first.n_effective.min() - 1):
        return dict.fromkeys(lines, Length(reason=NO_COHERENCE))

    results = {}
    intercept: Intercept | None = None
    n_bins = float(1 / average.segmenting.band_variance(weights))
    for name in names:
        line = lines[name]
        taper = _taper(average, line, is_kept)
        if taper is None:
            results[name] = Length(reason=TOO_LONG)
        elif intercept is None and line.is_near.all():
            results[name] = Length(reason=TOO_FEW_CHANNELS)
        else:
            profile = Profile(line.offsets, line.squared @ weights, taper, line.n_effective, n_bins)
            decay = profile.fit(intercept)
            intercept = decay.intercept
            results[name] = _judge(decay, abs(line.offsets))
    return results


def _taper(average: Average, line: _Line, is_kept: Mask) -> Floats | None:
    """Return the factor by which its delay lowers each coherence, or None if that is too long."""
    fit = DelayFit(average.bin_hz, average.segmenting, average.shared, average.bins.start)
    delays = [
        fit(S, norm, is_kept, n)
        for S, norm, n in zip(line.S, line.norm, line.n_effective, strict=True)
    ]
    if any(delays[i].reason == TOO_LONG for i in np.flatnonzero(line.is_near)):
        return None
    delay_s = np.abs([each.seconds for each in delays])
    # A channel that is too far to show its own delay gets the speed of the others.
    is_known = np.isfinite(delay_s)
    slowness = np.median(delay_s[is_known] / abs(line.offsets[is_known])) if is_known.any() else 0
    segments = np.where(is_known, delay_s, slowness * abs(line.offsets)) * average.bin_hz
    return np.asarray(np.interp(segments, np.linspace(0, 1, len(fit.shared)), fit.shared))


def _judge(decay: Decay, distances: Floats) -> Length:
    """Return the fitted length if channels lie on both sides of it, and else the reason."""
    if decay.length < distances.min() and decay.highest < MAX_BOUND_FACTOR * distances.min():
        return Length(bound=max(decay.highest, distances.min()), reason=TOO_SHORT)
    if decay.length > distances.max() and decay.lowest > distances.max() / MAX_BOUND_FACTOR:
        return Length(bound=min(decay.lowest, distances.max()), reason=TOO_WIDE)
    is_within = distances.min() <= decay.length <= distances.max()
    if not is_within or decay.error > MAX_RELATIVE_ERROR * decay.length:
        return Length(reason=TOO_NOISY)
    return Length(decay.length, decay.error)
