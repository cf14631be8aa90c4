"""The wavenumber-frequency spectrum S(k, f), by the two-point method of Beall, Kim and Powers."""

from math import pi

import numpy as np

from delta.analysis.families.base import (
    Analysis,
    Arrays,
    Batch,
    BatchInputs,
    Failures,
    InputForm,
    catch_precision_error,
)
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
    key = f"{analysis.key_prefix}kind {analysis.kind}"
    return analysis.signal_info.channels.distances(analysis.ref, analysis.cmp, key)
