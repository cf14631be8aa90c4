"""The steps of `preprocess`, and the margin that keeps them continuous from chunk to chunk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np

from delta.analysis.filter_design import decimator, design
from delta.config.steps import StepSettings
from delta.errors import InputError, suggest
from delta.spectral.builds import Precision
from delta.spectral.denoising import Shrinkage, SvdFilter
from delta.spectral.filtering import Filter
from delta.spectral.signal import Floats, Signal

Step = Filter | Shrinkage | SvdFilter

SVD_ENERGY = 0.9
LEVELS_LEFT_OUT = 3  # the coarsest, which hold few coefficients to judge by


@dataclass(frozen=True)
class Preprocessing:
    steps: list[Step]
    precision: Precision
    keep: int = 0  # the margin that is still wanted afterwards

    @classmethod
    def of(
        cls, settings: Sequence[StepSettings], fs: float, n_samples: int, precision: Precision
    ) -> "Preprocessing":
        steps = []
        for i, each in enumerate(settings):
            if step := _step(each, f"preprocess[{i}]", fs, n_samples):
                steps.append(step)
                fs, n_samples = fs / step.decimation, ceil(n_samples / step.decimation)
        return cls(steps, precision)

    @property
    def decimation(self) -> int:
        return prod(step.decimation for step in self.steps)

    @property
    def margin(self) -> int:
        """In recorded samples, on either side of a chunk."""
        return self._margins()[0]

    def passed(self, cycles_per_sample: Floats) -> list[float] | None:
        """The share of the power at these frequencies of the recording, if there are filters."""
        shares = []
        for step in self.steps:
            shares += [step.response(cycles_per_sample) ** 2] if isinstance(step, Filter) else []
            cycles_per_sample = cycles_per_sample * step.decimation
        return np.prod(shares, axis=0).tolist() if shares else None

    def __call__(self, signal: Signal, threads: int = 1) -> Signal:
        if self.steps and self.precision == "double":
            signal = replace(signal, samples=signal.samples.astype(np.float64, copy=False))
        for step, keep in zip(self.steps, self._margins()[1:], strict=True):
            signal = step(signal, keep, threads)
        return signal

    def _margins(self) -> list[int]:
        """Before each step, and after the last."""
        margins = [self.keep]
        for step in reversed(self.steps):
            margins.append(margins[-1] * step.decimation + step.margin)
        return margins[::-1]


def _step(settings: StepSettings, key: str, fs: float, n_samples: int) -> Step | None:
    match settings.kind:
        case "decimate":
            return decimator(settings.factor or 1)
        case "svd":
            return SvdFilter(settings.rank, settings.energy or SVD_ENERGY)
        case "wavelet":
            return _shrinkage(settings, key, n_samples)
    return design(settings, fs, key)


def _shrinkage(settings: StepSettings, key: str, n_samples: int) -> Shrinkage:
    import pywt

    name, names = settings.wavelet.lower(), pywt.wavelist(kind="discrete")
    if name not in names:
        raise InputError(f"{key}.wavelet cannot be {settings.wavelet!r}: {suggest(name, names)}")
    most = pywt.dwt_max_level(n_samples, name)
    if (levels := settings.levels or max(most - LEVELS_LEFT_OUT, 1)) > most:
        raise InputError(
            f"{key}: a chunk of {n_samples} samples holds {most} levels of {name}, not {levels}: "
            "lower levels, or raise source.chunk_size"
        )
    return Shrinkage(name, levels, settings.method, settings.mode, settings.sigma)
