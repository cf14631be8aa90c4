"""The base class of the analysis families, and the values that a family is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NoReturn, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from delta.analysis.signal_info import SignalInfo
from delta.config.analyses import AnalysisSettings
from delta.config.section import Section
from delta.errors import DeltaError, InputError, PrecisionError
from delta.model.channels import Indices
from delta.model.output import Axis, Output, row_fields
from delta.registry.analyses import KindSpec
from delta.spectral.builds import COMPLEX, REAL
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.signal import Signal
from delta.spectral.spectra import Spectra
from delta.spectral.stft import Stft

# Both are keyed by the name of an output.
Arrays = Mapping[str, NDArray[Any]]
Failures = dict[str, DeltaError]

Options = TypeVar("Options", bound=Section)


class InputForm(Enum):
    """The form in which a family reads a chunk.

    A family reads one form only, because a worker on another node fetches it into a single buffer.
    """

    # The STFT, from `BatchInputs.spectra`.
    SPECTRA = auto()
    # The preprocessed samples, from `BatchInputs.signal`.
    SIGNAL = auto()
    # The same, with `Batch.margin` samples of the neighbouring chunks on either side. Only the
    # STFT pool has those, so the family runs there and not in the kernel pool.
    SIGNAL_WITH_MARGINS = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    """One result that a config asks for, with its settings applied to the channels and the rate.

    Attributes
    ----------
    name, kind : str
        The result's name and kind. For an extra output they differ from those in `settings`.
    spec : KindSpec
        The facts about the kind.
    batch_class : type
        The class that computes it.
    settings : AnalysisSettings
        The entry of the config's `analysis`.
    key_prefix : str
        What error messages put before the entry's keys, such as "analysis[2].".
    signal_info : SignalInfo
        The channels, the sample rate and the FFT length.
    ref, cmp : ndarray of int
        The two channel numbers of each pair. For single channels, `cmp` is None.
    bins : range
        The frequency bins within `band_hz`, or all bins if that is not given.
    """

    name: str
    kind: str
    spec: KindSpec
    batch_class: type["Batch"]
    settings: AnalysisSettings
    key_prefix: str
    signal_info: SignalInfo
    ref: Indices
    cmp: Indices | None
    bins: range

    @cached_property
    def output(self) -> Output:
        """The description of one chunk's result, before the plan divides it into parts."""
        output = Output(
            name=self.name,
            kind=self.kind,
            unit=self.spec.unit.replace("{}", self.signal_info.unit),
            dtype=(COMPLEX if self.spec.is_complex else REAL)[self.signal_info.precision].str,
            over=self.spec.over,
            axes=self.batch_class.axes(self),
            swap=self.spec.swap,
            time_s=self.settings.time_s,
            **row_fields(self.ref, self.cmp),
        )
        return msgspec.structs.replace(output, part_rows=output.n_rows)

    @cached_property
    def warnings(self) -> list[str]:
        """The reasons, as sentences, why the result may not be what the user expects."""
        channels = self.signal_info.channels
        rule = self.settings.pairs if self.spec.takes_pairs else None
        direction = channels.direction_warning(rule, f"{self.key_prefix}pairs")
        return [*filter(None, [direction]), *self.batch_class.warnings(self)]

    def frequency_axis(self, name: str = "frequency", bins: range | None = None) -> Axis:
        """Return an axis in Hz over these frequency bins, by default those within `band_hz`."""
        return Axis.of(name, "Hz", bins or self.bins, self.signal_info.bin_hz)

    def read_options(self, options_type: type[Options]) -> Options:
        """Return the entry's `options` as this type. Raise InputError if they do not fit it."""
        try:
            return msgspec.convert(self.settings.options, options_type, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{self.key_prefix}options do not fit {self.kind} ({error}): "
                f"it takes {', '.join(options_type.__struct_fields__)}"
            ) from None


@dataclass(frozen=True)
class BatchInputs:
    """One chunk, as functions that fetch or compute each form of it when it is asked for.

    Attributes
    ----------
    start_s : float
        The time of the chunk's first sample, in s.
    threads : int
        The number of threads that a batch may use.
    signal, spectra : callable
        They return the preprocessed samples of all channels, and the STFT.
    gpu_spectra : callable or None
        It returns the STFT on the GPU. It is None unless the device is "gpu".
    """

    start_s: float
    threads: int
    signal: Callable[[], Signal]
    spectra: Callable[[], Spectra]
    gpu_spectra: Callable[[], GpuSpectra] | None = None

    def limited_to(self, form: InputForm) -> "BatchInputs":
        """Return inputs that give this form only, so that a wrong declaration fails everywhere."""

        def refuse() -> NoReturn:
            raise TypeError(f"the batch class declares {form} as input_form, but reads another")

        if form is InputForm.SPECTRA:
            return replace(self, signal=refuse)
        return replace(self, spectra=refuse)


@dataclass(eq=False)
class Batch(ABC):
    """One task on a chunk: the same rows of one or more results. Each family is a subclass.

    A subclass sets `input_form` and defines `compute`, and overrides the rest as it needs. Rank 0
    makes the batches once for a shot and pickles them for the workers, so work that is the same
    for every chunk, or that needs SciPy, belongs in `__post_init__`. Several threads may call
    `compute` at once, so it must not change the batch.

    Attributes
    ----------
    analyses : list of Analysis
        The results to compute: an entry of the config with its extra outputs, or several entries
        if `combines_entries` is set.
    outputs : list of Output
        Their descriptions, in the same order.
    part : int
        Which part of the outputs' rows this batch computes.
    ref, cmp : ndarray of int
        The channel numbers of those rows, which index the signal. For single channels `cmp` is
        empty. If the result has no rows, they hold all the chosen channels or pairs.
    stft : Stft
        The transform that gives the spectra.
    input_form : InputForm
        The form in which the family reads a chunk.
    combines_entries : bool
        Whether config entries with the same rows share a batch, because they share work.
    is_divisible : bool
        Whether a result larger than `processor.batch_mb` may be computed in parts of fewer rows.
    uses_gpu : bool
        Whether `compute` reads `gpu_spectra` where there are any. Its arrays are then page-locked.
    is_users_code : bool
        Whether `compute` calls a user's function on the signal, which a worker leaves if it hangs.
    """

    analyses: list[Analysis]
    outputs: list[Output]
    part: int
    ref: Indices
    cmp: Indices
    stft: Stft

    input_form: ClassVar[InputForm]
    combines_entries: ClassVar[bool] = False
    is_divisible: ClassVar[bool] = True
    uses_gpu: ClassVar[bool] = False
    is_users_code: ClassVar[bool] = False

    def __post_init__(self) -> None:  # noqa: B027  (Most families need no preparation.)
        """Prepare whatever is the same for every chunk."""

    def load(self) -> None:  # noqa: B027  (Most families have nothing to load.)
        """Import what `compute` needs. A worker calls this first, outside the task's time limit."""

    @abstractmethod
    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill the array of each output for one chunk, and return the errors of those that failed.

        The arrays have the outputs' types and this part's shapes, and hold arbitrary values. The
        rows of a masked channel, whose signal and spectra are NaN, must come out as NaN.
        """

    @classmethod
    def warnings(cls, analysis: Analysis) -> list[str]:
        """Return a sentence for each setting that works, but may well give a misleading result."""
        return []

    @classmethod
    def axes(cls, analysis: Analysis) -> list[Axis]:
        """Return the axes of one row of the result. Without any, a row is a single number.

        Raise InputError here for settings that do not fit the signal.
        """
        return []

    @classmethod
    def bins_needed(cls, analysis: Analysis) -> range:
        """Return the frequency bins that the spectra must hold for this analysis."""
        return analysis.bins

    @classmethod
    def summary_substitutes(cls, analysis: Analysis) -> list[AnalysisSettings]:
        """Return the entries to add to a run whose summary has another nfft than this analysis."""
        return []

    @property
    def margin(self) -> int:
        """The number of samples that the batch needs on either side of the chunk."""
        return 0

    def shape(self, output: Output) -> tuple[int, ...]:
        """Return the shape of this batch's part of an output."""
        return output.shape_of(len(output.rows(self.part)))

    def rows_in_spectra(self, channels: Indices) -> Indices:
        """Return where these channel numbers lie in the spectra, which omit unused channels."""
        return np.searchsorted(self.stft.channels, channels).astype(np.int32)


def name_with_suffix(name: str, suffix: str) -> str:
    """Return a result's name with a suffix, shortened to the 100 characters that names may have."""
    return name[: 100 - len(suffix)] + suffix


@contextmanager
def catch_precision_error(output: Output, failures: Failures) -> Iterator[None]:
    """Add a PrecisionError to `failures`, so that the batch's other outputs are still computed."""
    try:
        yield
    except PrecisionError as error:
        failures[output.name] = error
