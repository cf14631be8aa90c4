"""The power of single channels: the auto-power spectrum, and the RMS within a frequency band."""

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


class PowerBatch(Batch):
    """Computes `auto_power` and `band_rms` from the amplitudes that the STFT already holds."""

    input_form = InputForm.SPECTRA
    combines_entries = True

    @classmethod
    def axes(cls, analysis: Analysis) -> list[Axis]:
        """Return the frequency axis for the spectrum, and none for the RMS."""
        return [analysis.frequency_axis()] if analysis.kind == "auto_power" else []

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill each array from its own frequency band."""
        spectra = inputs.spectra()
        rows = self.rows_in_spectra(self.ref)
        failures: Failures = {}
        for analysis in self.analyses:
            fill = spectra.auto_power if analysis.kind == "auto_power" else spectra.band_rms
            with catch_precision_error(analysis.output, failures):
                fill(rows, analysis.bins, arrays[analysis.name])
        return failures
