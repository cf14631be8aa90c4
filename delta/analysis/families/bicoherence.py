"""The squared bicoherence of pairs of channels, and its sum at each frequency f1 + f2."""

from delta.analysis.families.base import Analysis, Arrays, Batch, BatchInputs, Failures, InputForm
from delta.errors import InputError
from delta.model.output import Axis
from delta.spectral.bispectrum import bicoherence, sum_bins
from delta.spectral.cross import all_bins


class BicoherenceBatch(Batch):
    """Computes `bicoherence` together with its sum, or `bicoherence_sum` alone."""

    input_form = InputForm.SPECTRA

    @classmethod
    def axes(cls, analysis: Analysis) -> list[Axis]:
        """Return the axes f1 and f2, or for the sum the single axis of f1 + f2."""
        if analysis.kind == "bicoherence":
            return [analysis.frequency_axis("f1"), analysis.frequency_axis("f2")]
        signal_info = analysis.signal_info
        bins = sum_bins(analysis.bins, signal_info.nfft)
        if not bins:
            raise InputError(
                f"{analysis.key_prefix}band_hz has no two frequencies above 0 whose sum is below "
                f"Nyquist's: start it below {signal_info.fs / 4:g} Hz, "
                f"and end it above {signal_info.bin_hz:g}"
            )
        return [analysis.frequency_axis(bins=bins)]

    @classmethod
    def bins_needed(cls, analysis: Analysis) -> range:
        """Return all frequency bins, because f1 + f2 may lie outside the band."""
        return all_bins(analysis.signal_info.nfft)

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill the arrays of the bicoherence and of its sum in one pass."""
        by_kind = {output.kind: arrays[output.name] for output in self.outputs}
        bicoherence(
            inputs.spectra(),
            self.rows_in_spectra(self.ref),
            self.rows_in_spectra(self.cmp),
            self.analyses[0].bins,
            by_kind.get("bicoherence"),
            by_kind.get("bicoherence_sum"),
            inputs.threads,
        )
        return {}
