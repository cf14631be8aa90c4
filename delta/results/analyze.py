"""`delta.analyze`: the processor's kernels on one array."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from math import ceil
from typing import Any

import msgspec
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from delta.analysis.batches import BatchInputs, CrossBatch
from delta.analysis.kinds import KINDS
from delta.analysis.outputs import declare_outputs, kind_of
from delta.analysis.plan import Plan, full_stft, make_plan
from delta.analysis.plugins.declaration import is_plugin
from delta.analysis.preprocessing import Preprocessing
from delta.analysis.signal_info import SignalInfo
from delta.config.analyses import AnalysisSettings
from delta.config.section import Rate, Section, given_keys
from delta.config.settings import Device, StftSettings, Threads
from delta.config.steps import StepSettings
from delta.errors import InputError, suggest
from delta.model.channels import MAX_CHANNELS, Channels, PairRule, Selection
from delta.model.output import SAMPLE, Coordinate
from delta.model.segments import Segmenting
from delta.registry.analyses import PAPER_ANALYSES
from delta.results.arguments import validate_arguments
from delta.results.buffer_pool import pooled_array
from delta.spectral.builds import Precision
from delta.spectral.gpu import current_gpu
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.signal import Signal
from delta.spectral.spectra import Spectra


class _Options(Section, frozen=True, kw_only=True):
    fs: Rate
    threads: Threads
    precision: Precision
    device: Device
    preprocess: list[StepSettings]
    R: list[float] | None
    z: list[float] | None


def analyze(
    samples: ArrayLike,
    fs: float,
    nfft: int = 512,
    *,
    overlap: float = 0.5,
    window: str | Sequence[str | float] = "hann",
    detrend: str = "constant",
    analyses: str | Sequence[str] = PAPER_ANALYSES,
    names: Sequence[str] | None = None,
    ref: Selection | None = None,
    cmp: Selection | None = None,
    pairs: PairRule | None = None,
    channels: Selection | None = None,
    band_hz: tuple[float, float] | None = None,
    max_lag_s: float | None = None,
    precision: Precision = "single",
    threads: int = 1,
    device: Device = "cpu",
    preprocess: Sequence[Mapping[str, Any]] = (),
    R: ArrayLike | None = None,
    z: ArrayLike | None = None,
    options: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Cross-power, coherence, cross-phase and cross-correlation of pairs of channels.

    `samples` is (channel, time), taken at `fs` Hz, and is analysed as one chunk, as it is.
    Channels are called `names`, or else "0", "1", and so on, and are at `R` and `z`. `analyses`
    may name any kinds. The other arguments are the config's keys of the same names.
    """
    array = _as_samples(samples)
    how = validate_arguments(
        _Options,
        fs=fs,
        threads=threads,
        precision=precision,
        device=device,
        preprocess=preprocess,
        R=R,
        z=z,
    )
    stft = validate_arguments(
        StftSettings, nfft=nfft, overlap=overlap, window=window, detrend=detrend
    )
    stft.require_two_segments(
        array.shape[1], f"the {array.shape[1]} samples of each channel", len(array)
    )
    for what, each in (("names", names), ("values of R", how.R), ("values of z", how.z)):
        if each is not None and len(each) != len(array):
            raise InputError(
                f"{len(each)} {what} do not fit {len(array)} channels: give one for each"
            )
    settings = _analyses(
        analyses,
        ref=ref,
        cmp=cmp,
        pairs=pairs,
        channels=channels,
        band_hz=band_hz,
        max_lag_s=max_lag_s,
        options=dict(options or {}),
    )
    labels = [str(name) for name in (range(len(array)) if names is None else names)]
    request = msgspec.msgpack.encode((how, stft, settings, labels))
    preprocessing, plan, blank = _prepare(request, array.shape[1])

    inputs = _material(preprocessing(Signal.of(array), how.threads), plan, how)
    arrays: dict[str, NDArray[Any]] = {}
    for batch in plan.batches:
        is_on_card = inputs.gpu_spectra and isinstance(batch, CrossBatch)
        empty = current_gpu().host_array if is_on_card else pooled_array
        arrays |= {output.name: empty(output.shape, output.dtype) for output in batch.outputs}
        for error in batch.compute(inputs, arrays).values():
            raise error
    found = blank.copy(data=arrays)
    for name in found.coords.keys() - found.xindexes.keys():  # the copy shares these with `blank`
        found.variables[name].data = found.variables[name].data.copy()
    return found


def _material(signal: Signal, plan: Plan, how: _Options) -> BatchInputs:
    samples, origin, gain = signal.inner, signal.origin, signal.gain

    @cache
    def spectra() -> Spectra:
        buffer = pooled_array((plan.stft.layout(samples.shape[1]).nbytes,), np.uint8)
        return plan.stft(samples, origin=origin, gain=gain, buffer=buffer, threads=how.threads)

    @cache
    def on_card() -> GpuSpectra:
        return GpuSpectra(current_gpu(), plan.stft, samples, origin, gain)

    return BatchInputs(
        0.0, how.threads, lambda: signal, spectra, on_card if how.device == "gpu" else None
    )


@lru_cache(maxsize=2)
def _prepare(request: bytes, n_samples: int) -> tuple[Preprocessing, Plan, xr.Dataset]:
    """The plan, and the result with all but its values. Chunk after chunk has the same.

    The settings come encoded, so that they can be hashed.
    """
    how, stft, analyses, names = msgspec.msgpack.decode(
        request, type=tuple[_Options, StftSettings, list[AnalysisSettings], list[str]]
    )
    preprocessing = Preprocessing.of(how.preprocess, how.fs, n_samples, how.precision)
    factor, channels = preprocessing.decimation, Channels.in_a_line(names, how.R, how.z)
    n_analysed = ceil(n_samples / factor)
    stft.require_two_segments(n_analysed, f"the {n_analysed} samples that the decimation leaves")
    signal_info = SignalInfo(
        channels, how.fs / factor, n_analysed, stft.nfft, how.precision, "a.u."
    )
    declared = [
        each for analysis in analyses for each in declare_outputs(analysis, "", signal_info)
    ]
    plan = make_plan(declared, signal_info, full_stft(signal_info, stft), is_lean=True)

    coordinates: dict[str, Coordinate] = {}
    for output in plan.outputs:
        for name, own in output.coordinates(channels).items():
            if not np.array_equal(coordinates.setdefault(name, own)[1], own[1], name in "Rz"):
                raise InputError(
                    f"{output.name} has another {own[0]} axis than the analyses before it: "
                    "ask for it in a call of its own"
                )
    segmenting = Segmenting.of(plan.stft.window, stft.hop, n_samples, factor)
    blank = xr.Dataset(
        {o.name: (o.dims, np.broadcast_to(np.nan, o.shape), o.attributes) for o in plan.outputs},
        coordinates,
        {"fs": signal_info.fs, "nfft": stft.nfft},
    ).assign_coords(segments=segmenting.count(n_samples))
    if "coherence" in blank:
        blank.coords["significance"] = segmenting.significance(segmenting.count(n_samples))
    return preprocessing, plan, blank.rename({SAMPLE: "time"} if SAMPLE in blank.dims else {})


def _as_samples(samples: ArrayLike) -> NDArray[Any]:
    if isinstance(samples, np.ma.MaskedArray):
        samples = np.ma.filled(samples.astype(float), np.nan)
    try:
        array = np.asarray(samples)
    except ValueError:
        raise InputError("the channels differ in length: cut them to the shortest") from None
    if array.ndim != 2 or not array.size or array.dtype.kind not in "iuf":
        raise InputError(
            f"samples are {array.dtype} of shape {array.shape}: give real numbers, (channel, time)"
        )
    if len(array) > MAX_CHANNELS:
        raise InputError(
            f"samples of shape {array.shape} have over {MAX_CHANNELS} channels: "
            "give them as (channel, time)"
        )
    return array


def _analyses(analyses: str | Sequence[str], **selection: object) -> list[AnalysisSettings]:
    kinds = [analyses] if isinstance(analyses, str) else list(dict.fromkeys(analyses))
    for kind in kinds or [""]:
        if not isinstance(kind, str) or not (kind in KINDS or (kind and is_plugin(kind))):
            raise InputError(f"analyses cannot have {kind!r}: {suggest(str(kind), KINDS)}")
    settings = [validate_arguments(AnalysisSettings, kind=kind, **selection) for kind in kinds]
    for key in set.intersection(*(given_keys(s) - kind_of(s, "", None).keys for s in settings)):
        raise InputError(f"{key} does not apply to {' or '.join(kinds)}: leave it out")
    return settings
