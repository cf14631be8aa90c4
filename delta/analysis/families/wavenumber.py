"""The wavenumber-frequency spectrum S(k, f), by the two-point method of Beall, Kim and Powers."""

from math import pi

import numpy as np
from numpy.typing import NDArray

from delta.analysis.families.base import (
    Analysis,
    Arrays,
    Batch,
    BatchInputs,
    Failures,
    InputForm,
    catch_precision_error,
)
from delta.errors import InputError
from delta.model.channels import Channels, Indices, PairRule
from delta.model.output import Axis
from delta.spectral.signal import Floats
from delta.spectral.wavenumbers import wavenumber_spectrum

DEFAULT_WAVENUMBERS = 65


class WavenumberBatch(Batch):
    """Computes `skw`, which is one spectrum averaged over all the chosen pairs."""

    input_form = InputForm.SPECTRA

    def __post_init__(self) -> None:
        """Keep only the pairs whose distance is known."""
        distances = _pair_distances(self.analyses[0])
        is_known = np.isfinite(distances)
        self._distances = distances[is_known]
        self._ref_rows = self.rows_in_spectra(self.ref[is_known])
        self._cmp_rows = self.rows_in_spectra(self.cmp[is_known])

    @classmethod
    def axes(cls, analysis: Analysis) -> list[Axis]:
        """Return the wavenumber and frequency axes. By default k reaches pi / shortest distance."""
        settings = analysis.settings
        shortest = float(np.nanmin(abs(_pair_distances(analysis))))
        # The small excess keeps a phase of exactly pi in the last bin.
        max_wavenumber = settings.max_wavenumber_per_m or pi * (1 + 1e-5) / shortest
        count = settings.wavenumbers or DEFAULT_WAVENUMBERS
        steps = range(-(count // 2), count // 2 + 1)
        wavenumber = Axis.of("wavenumber", "rad/m", steps, 2 * max_wavenumber / count)
        return [wavenumber, analysis.frequency_axis()]

    @classmethod
    def warnings(cls, analysis: Analysis) -> list[str]:
        """Warn of pairs that do not measure one component of k, or that may alias it."""
        assert analysis.cmp is not None
        if (
            analysis.settings.pairs in ("vertical", "horizontal")
            or not analysis.settings.names_pairs
        ):
            return []
        channels = analysis.signal_info.channels
        distances = abs(_pair_distances(analysis))
        is_used = np.isfinite(distances)
        ref, cmp = analysis.ref[is_used], analysis.cmp[is_used]
        faults = []
        if n_self := np.count_nonzero(analysis.ref == analysis.cmp):
            faults.append(f"a channel paired with itself has no wavenumber ({n_self} left out)")
        is_vertical = _are_neighbours(channels, "vertical", ref, cmp)
        is_horizontal = _are_neighbours(channels, "horizontal", ref, cmp)
        if (is_far := ~(is_vertical | is_horizontal)).any():
            longest = distances[is_used][is_far].max()
            faults.append(
                f"{is_far.sum()} of {len(ref)} pairs are not neighbours, and at up to "
                f"{longest:.3g} m apart they alias any wavenumber above {pi / longest:.3g} rad/m"
            )
        if (is_vertical & ~is_horizontal).any() and (is_horizontal & ~is_vertical).any():
            faults.append("vertical and horizontal pairs measure different components of k")
        remedy = 'to take neighbours only, give channels, or ref with pairs "vertical"'
        return [f"{_key(analysis)}: {'; '.join(faults)}: {remedy}"] if faults else []

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill the array of S(k, f)."""
        (output,) = self.outputs
        wavenumber, frequency = output.axes
        steps_per_radian = 1 / (self._distances * wavenumber.step)
        failures: Failures = {}
        with catch_precision_error(output, failures):
            wavenumber_spectrum(
                inputs.spectra(),
                self._ref_rows,
                self._cmp_rows,
                steps_per_radian,
                frequency.span,
                arrays[output.name],
                inputs.threads,
            )
        return failures


def _pair_distances(analysis: Analysis) -> Floats:
    """Return the signed distance in m between each pair's channels, or NaN if it is unknown."""
    assert analysis.cmp is not None
    if (analysis.ref == analysis.cmp).all():
        raise InputError(
            f"{_key(analysis)}: a channel paired with itself has no wavenumber: "
            "choose neighbours with channels"
        )
    return analysis.signal_info.channels.distances(analysis.ref, analysis.cmp, _key(analysis))


def _are_neighbours(
    channels: Channels, rule: PairRule, ref: Indices, cmp: Indices
) -> NDArray[np.bool_]:
    """Return for each pair whether it is one of neighbours by this rule, in either order."""
    first, second = channels.neighbours(rule, "", required=False)
    neighbour = np.full(len(channels), -1)
    neighbour[first] = second
    return np.asarray((neighbour[ref] == cmp) | (neighbour[cmp] == ref))


def _key(analysis: Analysis) -> str:
    return f"{analysis.key_prefix}kind {analysis.kind}"
