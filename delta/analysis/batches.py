"""How each family of analyses is computed, for one part of one chunk."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from delta.errors import DeltaError, PrecisionError
from delta.model.channels import Indices
from delta.model.output import Output
from delta.spectral.bispectrum import bicoherence
from delta.spectral.cross import QuantityRequest, check_range, cross_pass
from delta.spectral.filtering import Filter
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.signal import Floats, Signal, standard_moment
from delta.spectral.spectra import Spectra, require_range
from delta.spectral.tiling import Tiling
from delta.spectral.wavenumbers import wavenumber_spectrum

Arrays = Mapping[str, NDArray[Any]]
Refusals = dict[str, DeltaError]

# These two are others' quantities, of spectra that have been changed.
STANDS_FOR = {"phase_locking": "coherence", "correlation_coefficient": "cross_correlation"}


@dataclass(frozen=True)
class BatchInputs:
    """One chunk. A batch asks for just one form of it, which may have to be fetched or made."""

    start_s: float
    threads: int
    signal: Callable[[], Signal]
    spectra: Callable[[], Spectra]
    gpu_spectra: Callable[[], GpuSpectra] | None = None


@dataclass(frozen=True, eq=False)
class Batch(ABC):
    """One part of outputs with the same rows."""

    outputs: list[Output]
    part: int
    needs_signal: ClassVar[bool] = False
    needs_margins: ClassVar[bool] = False  # which only the STFT pool has

    def shape(self, output: Output) -> tuple[int, ...]:
        return output.shape_of(len(output.rows(self.part)))

    @abstractmethod
    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Refusals:
        """Fill each output's array, but for those that are returned with the reason."""


@dataclass(frozen=True, eq=False)
class CrossBatch(Batch):
    """Channels are numbered as in the spectra, here and in the next three."""

    rows: Tiling

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Refusals:
        spectra = (inputs.gpu_spectra or inputs.spectra)()
        refused: Refusals = {}
        passes = defaultdict(list)
        for output in self.outputs:
            quantity = STANDS_FOR.get(output.kind, output.kind)
            request = QuantityRequest(quantity, output.axis.span, arrays[output.name])
            with _refusing(output, refused):
                if quantity == output.kind:
                    check_range(spectra, self.rows, request)
                passes[output.kind if output.kind in STANDS_FOR else None].append(request)
        for kind, requests in passes.items():
            changed = spectra.phases_only if kind == "phase_locking" else spectra.with_unit_variance
            source = changed() if kind else spectra
            if isinstance(source, GpuSpectra):
                source.cross_pass(self.rows, requests)
            else:
                cross_pass(source, self.rows, requests, inputs.threads)
        return refused


@dataclass(frozen=True, eq=False)
class PowerBatch(Batch):
    rows: Indices
    bins: dict[str, range]  # by output

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Refusals:
        spectra = inputs.spectra()
        refused: Refusals = {}
        for output in self.outputs:
            fill = spectra.auto_power if output.kind == "auto_power" else spectra.band_rms
            with _refusing(output, refused):
                fill(self.rows, self.bins[output.name], arrays[output.name])
        return refused


@dataclass(frozen=True, eq=False)
class BicoherenceBatch(Batch):
    ref: Indices
    cmp: Indices
    bins: range

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Refusals:
        by_kind = {output.kind: arrays[output.name] for output in self.outputs}
        squares, sums = by_kind.get("bicoherence"), by_kind.get("bicoherence_sum")
        spectra = inputs.spectra()
        bicoherence(spectra, self.ref, self.cmp, self.bins, squares, sums, inputs.threads)
        return {}


@dataclass(frozen=True, eq=False)
class SkwBatch(Batch):
    ref: Indices
    cmp: Indices
    distances: Floats

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Refusals:
        (output,), known = self.outputs, np.isfinite(self.distances)
        wavenumber, frequency = output.axes
        refused: Refusals = {}
        with _refusing(output, refused):
            wavenumber_spectrum(
                *(inputs.spectra(), self.ref[known], self.cmp[known]),
                1 / (self.distances[known] * wavenumber.step),
                *(frequency.span, arrays[output.name], inputs.threads),
            )
        return refused


@dataclass(frozen=True, eq=False)
class SampleBatch(Batch):
    rows: Indices  # streamed channels
    decimator: Filter | None
    needs_margins = True

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Refusals:
        (output,), signal = self.outputs, inputs.signal().channels(self.rows)
        out = arrays[output.name]
        refused: Refusals = {}
        if output.kind == "skewness":
            out[...] = standard_moment(signal, 3)
        elif output.kind == "kurtosis":
            out[...] = standard_moment(signal, 4) - 3
        else:
            decimated = self.decimator(signal, 0, inputs.threads) if self.decimator else signal
            values = decimated.values()
            with _refusing(output, refused):
                peaks = np.maximum(values.max(axis=1), -values.min(axis=1))
                precision = "single" if out.itemsize == 4 else "double"
                require_range("signal", peaks[np.isfinite(peaks)], precision)  # type: ignore[arg-type]
                out[:, : values.shape[1]], out[:, values.shape[1] :] = values, np.nan
        return refused


@contextmanager
def _refusing(output: Output, refused: Refusals) -> Iterator[None]:
    try:
        yield
    except PrecisionError as error:
        refused[output.name] = error
