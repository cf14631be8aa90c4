"""Analyses of pairs that follow from the cross-spectrum S: power, coherence, phase, correlation."""

from collections import defaultdict

import numpy as np

from delta.analysis.families.base import (
    Analysis,
    Arrays,
    Batch,
    BatchInputs,
    Failures,
    InputForm,
    catch_precision_error,
    name_with_suffix,
)
from delta.config.analyses import AnalysisSettings
from delta.model.output import Axis
from delta.spectral.cross import QuantityRequest, bins_needed, check_range, cross_pass
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.tiling import tile_pairs

# The kernel computes these kinds as another quantity, from spectra that are normalised first.
NORMALISED_KINDS = {"phase_locking": "coherence", "correlation_coefficient": "cross_correlation"}


class CrossBatch(Batch):
    """Computes all quantities of the same pairs in one pass over the cross-spectrum."""

    input_form = InputForm.SPECTRA
    combines_entries = True
    uses_gpu = True

    def __post_init__(self) -> None:
        """Order the pairs in tiles that fit the CPU's cache."""
        ref = self.rows_in_spectra(self.ref)
        cmp = self.rows_in_spectra(self.cmp)
        self._tiling = tile_pairs(ref, cmp, len(self.stft.channels))

    @classmethod
    def axes(cls, analysis: Analysis) -> list[Axis]:
        """Return the lag axis for a correlation, and otherwise the frequency axis."""
        if _kernel_quantity(analysis.kind) != "cross_correlation":
            return [analysis.frequency_axis()]
        lags = analysis.signal_info.lags(analysis.settings.max_lag_s)
        return [Axis.of("lag", "s", lags, 1 / analysis.signal_info.fs)]

    @classmethod
    def bins_needed(cls, analysis: Analysis) -> range:
        """Return all frequency bins for a correlation, and otherwise those of the band."""
        quantity = _kernel_quantity(analysis.kind)
        return bins_needed(quantity, analysis.bins, analysis.signal_info.nfft)

    @classmethod
    def summary_substitutes(cls, analysis: Analysis) -> list[AnalysisSettings]:
        """Return an entry for the auto-powers of a cross-spectrum that lacks the self-pairs.

        The coherence over a time window needs them, and usually takes them from the summary.
        """
        if analysis.kind != "cross_spectrum":
            return []
        ref, cmp = analysis.output.row_channels()
        channels = np.union1d(ref, cmp)
        if np.isin(channels, ref[ref == cmp]).all():
            return []
        powers = AnalysisSettings(
            kind="auto_power",
            name=name_with_suffix(analysis.name, "_auto_power"),
            channels=np.array(analysis.signal_info.channels.names)[channels].tolist(),
            band_hz=analysis.settings.band_hz,
            when=analysis.settings.when,
        )
        return [powers]

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill the arrays in one pass, and one more for each normalisation that is needed."""
        spectra = (inputs.gpu_spectra or inputs.spectra)()
        failures: Failures = {}
        passes = defaultdict(list)
        for output in self.outputs:
            quantity = _kernel_quantity(output.kind)
            request = QuantityRequest(quantity, output.axis.span, arrays[output.name])
            if output.kind in NORMALISED_KINDS:
                passes[output.kind].append(request)
                continue
            with catch_precision_error(output, failures):
                check_range(spectra, self._tiling, request)
                passes["unchanged"].append(request)

        for normalisation, requests in passes.items():
            source = spectra
            if normalisation == "phase_locking":
                source = spectra.phases_only()
            elif normalisation == "correlation_coefficient":
                source = spectra.with_unit_variance()
            if isinstance(source, GpuSpectra):
                source.cross_pass(self._tiling, requests)
            else:
                cross_pass(source, self._tiling, requests, inputs.threads)
        return failures


def _kernel_quantity(kind: str) -> str:
    return NORMALISED_KINDS.get(kind, kind)
