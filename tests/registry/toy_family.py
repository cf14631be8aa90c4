"""A complete analysis family in one module: the quantiles of each channel's samples."""

import numpy as np

from delta.analysis.families.base import Batch, InputForm
from delta.config.section import Section
from delta.model.output import Axis


class Options(Section, frozen=True):
    shares: tuple[float, ...] = (0.25, 0.5, 0.75)


class QuantileBatch(Batch):
    input_form = InputForm.SIGNAL

    @classmethod
    def axes(cls, analysis):
        shares = analysis.read_options(Options).shares
        return [Axis("share", "1", len(shares), listed=list(shares))]

    def compute(self, inputs, arrays):
        (output,) = self.outputs
        samples = inputs.signal().channels(self.ref).values()
        arrays[output.name][...] = np.quantile(samples, output.axis.values, axis=1).T
        return {}
