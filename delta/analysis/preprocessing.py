"""The steps of `preprocess`, and the margins that keep them continuous from chunk to chunk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np

from delta.analysis.filter_design import design_decimator, design_filter
from delta.config.steps import StepSettings
from delta.errors import InputError, suggest
from delta.spectral.builds import Precision
from delta.spectral.denoising import Shrinkage, SvdFilter
from delta.spectral.filtering import Filter
from delta.spectral.signal import Floats, Signal

Step = Filter | Shrinkage | SvdFilter

DEFAULT_SVD_ENERGY = 0.9
# By default the coarsest wavelet levels are not used, because they hold too few coefficients.
UNUSED_WAVELET_LEVELS = 3


@dataclass(frozen=True)
class Preprocessing:
    """A sequence of filters and denoising steps. Calling it applies them to a chunk's signal.

    Attributes
    ----------
    steps : list
        The steps, in order.
    precision : "single" or "double"
        With "double", the samples are converted to double precision before the first step.
    output_margin : int
        The number of samples that must remain on either side of the chunk after the last step.
    """

    steps: list[Step]
    precision: Precision
    output_margin: int = 0

    @classmethod
    def of(
        cls, settings: Sequence[StepSettings], fs: float, n_samples: int, precision: Precision
    ) -> "Preprocessing":
        """Design the steps for chunks of up to `n_samples` samples, recorded at `fs` Hz."""
        steps = []
        for index, step_settings in enumerate(settings):
            if step := _design_step(step_settings, f"preprocess[{index}]", fs, n_samples):
                steps.append(step)
                fs /= step.decimation
                n_samples = ceil(n_samples / step.decimation)
        return cls(steps, precision)

    @property
    def decimation(self) -> int:
        """The factor by which all the steps together lower the sample rate."""
        return prod(step.decimation for step in self.steps)

    @property
    def margin(self) -> int:
        """The number of recorded samples that the steps need on either side of a chunk."""
        return self._margins()[0]

    @property
    def adapts_to_samples(self) -> bool:
        """Whether a step estimates the noise from the samples, so that their length matters."""
        return not all(isinstance(step, Filter) for step in self.steps)

    @property
    def mixes_channels(self) -> bool:
        """Whether a channel's result depends on the other channels."""
        return any(isinstance(step, SvdFilter) for step in self.steps)

    def power_response(self, cycles_per_sample: Floats) -> list[float] | None:
        """Return the share of power that passes at each frequency, or None if no step is a filter.

        The frequencies are in cycles per recorded sample.
        """
        shares = []
        for step in self.steps:
            if isinstance(step, Filter):
                shares.append(step.response(cycles_per_sample) ** 2)
            cycles_per_sample = cycles_per_sample * step.decimation
        return np.prod(shares, axis=0).tolist() if shares else None

    def __call__(self, signal: Signal, threads: int = 1) -> Signal:
        """Return the signal after all the steps."""
        if self.steps and self.precision == "double":
            signal = replace(signal, samples=signal.samples.astype(np.float64, copy=False))
        for step, margin_after in zip(self.steps, self._margins()[1:], strict=True):
            signal = step(signal, margin_after, threads)
        return signal

    def _margins(self) -> list[int]:
        """Return the margin, in samples, that is needed before each step and after the last."""
        margins = [self.output_margin]
        for step in reversed(self.steps):
            margins.append(margins[-1] * step.decimation + step.margin)
        return margins[::-1]


def _design_step(settings: StepSettings, key: str, fs: float, n_samples: int) -> Step | None:
    """Return the step that the settings describe, or None if it would change nothing."""
    match settings.kind:
        case "decimate":
            return design_decimator(settings.factor or 1)
        case "svd":
            return SvdFilter(settings.rank, settings.energy or DEFAULT_SVD_ENERGY)
        case "wavelet":
            return _design_wavelet_step(settings, key, n_samples)
    return design_filter(settings, fs, key)


def _design_wavelet_step(settings: StepSettings, key: str, n_samples: int) -> Shrinkage:
    import pywt

    name = settings.wavelet.lower()
    known_names = pywt.wavelist(kind="discrete")
    if name not in known_names:
        raise InputError(
            f"{key}.wavelet cannot be {settings.wavelet!r}: {suggest(name, known_names)}"
        )
    max_levels = pywt.dwt_max_level(n_samples, name)
    levels = settings.levels or max(max_levels - UNUSED_WAVELET_LEVELS, 1)
    if levels > max_levels:
        raise InputError(
            f"{key}: a chunk of {n_samples} samples holds {max_levels} levels of {name}, "
            f"not {levels}: lower levels, or raise source.chunk_size"
        )
    return Shrinkage(name, levels, settings.method, settings.mode, settings.sigma)
