"""The analysis `signal`, which stores the preprocessed samples, decimated if that is asked for."""

from math import ceil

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
from delta.analysis.filter_design import design_decimator
from delta.model.output import SAMPLE, Axis
from delta.spectral.spectra import require_range


class SampleBatch(Batch):
    """Copies the chosen channels' samples into the result, through a decimating filter if any."""

    input_form = InputForm.SIGNAL_WITH_MARGINS

    def __post_init__(self) -> None:
        """Design the decimating filter, so that the workers need not import SciPy."""
        self._decimator = design_decimator(self.analyses[0].settings.decimate or 1)

    @classmethod
    def axes(cls, analysis: Analysis) -> list[Axis]:
        """Return the axis of the time since the start of the chunk, for the longest chunk."""
        factor = analysis.settings.decimate or 1
        n_samples = ceil(analysis.signal_info.n_samples / factor)
        return [Axis(SAMPLE, "s", n_samples, step=factor / analysis.signal_info.fs)]

    @property
    def margin(self) -> int:
        """The number of samples that the decimating filter needs on either side of the chunk."""
        return self._decimator.margin if self._decimator else 0

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill the array with the samples. A chunk shorter than the longest is padded with NaN."""
        (output,) = self.outputs
        signal = inputs.signal().channels(self.ref)
        if self._decimator:
            signal = self._decimator(signal, 0, inputs.threads)
        values = signal.values()
        peaks = np.maximum(values.max(axis=1), -values.min(axis=1))
        failures: Failures = {}
        with catch_precision_error(output, failures):
            require_range(output.kind, peaks[np.isfinite(peaks)], self.stft.precision)
            arrays[output.name][:, : values.shape[1]] = values
            arrays[output.name][:, values.shape[1] :] = np.nan
        return failures
