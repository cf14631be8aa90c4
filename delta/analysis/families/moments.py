"""The skewness and the excess kurtosis of each channel's samples."""

from delta.analysis.families.base import Arrays, Batch, BatchInputs, Failures, InputForm
from delta.spectral.signal import standard_moment


class MomentBatch(Batch):
    """Computes `skewness` or `kurtosis`. Both are 0 for a Gaussian signal."""

    # No margin is needed. But the STFT pool has the samples at hand, so running there saves
    # copying them to the kernel pool.
    input_form = InputForm.SIGNAL_WITH_MARGINS

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill the array with one number for each channel."""
        (output,) = self.outputs
        signal = inputs.signal().channels(self.ref)
        if output.kind == "skewness":
            arrays[output.name][...] = standard_moment(signal, 3)
        else:
            arrays[output.name][...] = standard_moment(signal, 4) - 3
        return {}
