"""Measures a mode's numbers m and n from a run's cross-spectra, and the surface that it lies on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.physics.averages import Average
from delta.physics.poloidal_number import CLEAR_SIGMAS, NO_MODE, PoloidalFit, fit_poloidal_number
from delta.physics.toroidal_number import ToroidalFit, fit_toroidal_number
from delta.results.averages.auto_power import read_power_map
from delta.results.averages.averaging import average_against
from delta.results.bad_channels import BadChannels
from delta.results.geometry import Geometry
from delta.results.samples.question import Question
from delta.spectral.signal import Floats

if TYPE_CHECKING:
    import xarray as xr

# The mode is taken to be in the bins that have this share of its strongest one's coherent power.
LINE_SHARE = 0.25
# Turbulence is coherent over about this many rows of a column, which then share their noise.
ROWS_PER_BLOCK = 4
# This many of the strongest channels are tried as the reference, if one is coherent with no other.
N_REFERENCES = 4
NO_EQUILIBRIUM = "the run has no equilibrium: attach one, or give equilibrium="
NO_POSITIONS = "the channels have no R and z: give source.positions"


class Pattern(NamedTuple):
    """A mode's frequency in Hz, and its complex amplitude in each channel against `ref`."""

    frequency: float
    ref: int
    amplitude: NDArray[Any]
    error: Floats
    attributes: dict[str, Any]


def measure_pattern(question: Question, ref: int | None = None) -> Pattern:
    """Return the pattern of the strongest coherent line in the band.

    `ref` is a channel that sees it well. By default the strongest good ones are tried.
    """
    snapshot = question.snapshot
    names = snapshot.channels.names
    bad = BadChannels(snapshot).during(question.touched_chunks())
    # Without samples, only the stored spectra against one channel can serve.
    stored_ref = None if snapshot.has_samples else snapshot.analysis_ref
    tried = [each for each in (stored_ref, ref) if each is not None][:1]
    if not tried:
        power = read_power_map(question)
        by_name = dict(zip(power["channel"].values.ravel(), power.values.ravel(), strict=True))
        strength = np.nan_to_num([0 if name in bad else by_name[name] for name in names])
        tried = np.argsort(-strength, kind="stable")[:N_REFERENCES].tolist()
    best = None
    for row in tried:
        pattern = _pattern_of(average_against(question, names[row]), np.isin(names, list(bad)))
        if best is None or _n_clear(pattern) > _n_clear(best):
            best = pattern
        if 4 * _n_clear(best) > len(names) + 4:
            break
    assert best
    return best


def fit_m(pattern: Pattern, geometry: Geometry | None) -> PoloidalFit:
    """Fit m and the mode's surface to a pattern."""
    if geometry is None:
        return PoloidalFit(reason=NO_EQUILIBRIUM)
    channels = geometry.snapshot.channels
    if not np.isfinite(channels.positions).all(axis=0).any():
        return PoloidalFit(reason=NO_POSITIONS)
    if np.isnan(pattern.frequency):
        return PoloidalFit(reason=NO_MODE)
    blocks = np.array([f"{c.column} {c.row // ROWS_PER_BLOCK}" for c in channels.streamed])
    amplitude = pattern.amplitude.copy()
    amplitude[pattern.ref] = np.nan  # Its own noise is in its amplitude, and looks like none.
    return fit_poloidal_number(
        amplitude, pattern.error, channels.positions, blocks, geometry.surfaces
    )


def fit_n(pattern: Pattern, question: Question) -> ToroidalFit:
    """Fit n to a pattern."""
    phi = np.radians(question.snapshot.channels.phi)
    return fit_toroidal_number(pattern.amplitude, pattern.error, phi)


def toroidal_lines(question: Question, ref: int) -> Iterator[tuple[float, int]]:
    """Yield the frequency in Hz and the n of each spectral line that most coils see."""
    from scipy.signal import find_peaks

    snapshot = question.snapshot
    average = average_against(question, snapshot.channels.names[ref])
    phi = np.radians(snapshot.channels.phi)[average.cmp]
    is_coil = np.isfinite(phi)
    amplitude, error = _amplitudes(
        average.S, average.Sxx, average.Syy, average.n_effective[:, None]
    )
    n_clear = np.sum((abs(amplitude) > CLEAR_SIGMAS * error)[is_coil], axis=0)
    power = np.nansum(abs(amplitude[is_coil]) ** 2, axis=0)
    for peak in find_peaks(power)[0]:
        if 2 * n_clear[peak] > is_coil.sum():
            n = fit_toroidal_number(amplitude[:, peak], error[:, peak], phi).n
            around = slice(peak - 1, peak + 2)
            if not np.isnan(n):
                yield float(np.average(average.frequency[around], weights=power[around])), round(n)


def mode_numbers_dataset(question: Question, geometry: Geometry | None) -> "xr.Dataset":
    """Return what `Run.mode_numbers` does."""
    import xarray as xr

    pattern = measure_pattern(question)
    poloidal, toroidal = fit_m(pattern, geometry), fit_n(pattern, question)
    names = question.snapshot.channels.names
    n_reason = toroidal.reason
    if not np.isnan(toroidal.alias):
        n_reason = f"n is aliased: at these angles {toroidal.alias:g} fits as well, but is higher"
    numbers = {
        "m": (poloidal.m, "1"),
        "m_error": (poloidal.m_error, "1"),
        "psi_n": (poloidal.psi_n, "1"),
        "q": (float(geometry.surfaces.q(poloidal.psi_n)) if geometry else np.nan, "1"),
        "inversion_R": (poloidal.inversion_R, "m"),
        "n": (toroidal.n, "1"),
        "n_error": (toroidal.n_error, "1"),
        "n_alias": (toroidal.alias, "1"),
        "frequency": (pattern.frequency, "Hz"),
    }
    variables: dict[str, Any] = {
        name: ((), float(value), {"units": unit}) for name, (value, unit) in numbers.items()
    }
    attributes = pattern.attributes | {"ref": names[pattern.ref]}
    if geometry:
        attributes["equilibrium"] = geometry.surfaces.map.name
    if toroidal.outlier is not None:
        attributes["left_out"] = names[toroidal.outlier]
    return xr.Dataset(
        variables | {"m_reason": poloidal.reason, "n_reason": n_reason}, attrs=attributes
    )


def _pattern_of(average: Average, is_bad: NDArray[np.bool_]) -> Pattern:
    ref = int(average.ref[0])
    is_other = ~is_bad & (average.cmp != ref)
    with np.errstate(invalid="ignore", divide="ignore"):
        # Without its noise floor, the coherent power of unrelated signals is nothing on average.
        coherent = (average.coherence**2 - 1 / average.n_effective[:, None]) * average.Syy
        strength = np.nansum(np.where(average.is_usable, coherent, 0)[is_other], axis=0)
        line = _around_peak(strength >= LINE_SHARE * strength.max(), int(strength.argmax()))
        # The bins beside a line still have some of its power, and tell where in its bin it lies.
        wider = slice(max(line.start - 1, 0), line.stop + 1)
        weights = strength[wider].clip(0)
        frequency = average.frequency[wider] @ weights / weights.sum()
        average = replace(
            average,
            S=average.S[:, line],
            Sxx=average.Sxx[:, line],
            Syy=average.Syy[:, line],
            bins=average.bins[line],
        )
        S, Sxx, Syy = (each.sum(axis=1) for each in (average.S, average.Sxx, average.Syy))
    # The bins of one line are not independent, so their number lowers no error.
    amplitude, error = _amplitudes(S, Sxx, Syy, average.n_effective)
    amplitude[is_bad] = np.nan
    return Pattern(float(frequency), ref, amplitude, error, average.attributes)


def _amplitudes(
    S: NDArray[Any], Sxx: Floats, Syy: Floats, n_effective: NDArray[Any]
) -> tuple[NDArray[Any], Floats]:
    """Return the amplitude that is coherent with the reference, and the RMS of its error."""
    with np.errstate(invalid="ignore", divide="ignore"):
        amplitude = S / np.sqrt(Sxx)
        noise = np.maximum(Syy - abs(amplitude) ** 2, 0)
        return amplitude, np.sqrt(noise / np.maximum(n_effective - 1, 0))


def _around_peak(is_high: NDArray[np.bool_], peak: int) -> slice:
    """Return the unbroken stretch of high bins that holds the peak."""
    lows = np.flatnonzero(~is_high)
    return slice(lows[lows < peak].max(initial=-1) + 1, lows[lows > peak].min(initial=len(is_high)))


def _n_clear(pattern: Pattern) -> int:
    return int(np.sum(abs(pattern.amplitude) > CLEAR_SIGMAS * pattern.error))
