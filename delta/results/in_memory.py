"""`delta.analyze`: the processor's kernels on one array."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from delta.analysis.kinds import KINDS
from delta.analysis.outputs import declare_output, idle_keys
from delta.analysis.plan import Plan, make_plan
from delta.channels import MAX_CHANNELS, Channels, PairRule, Selection
from delta.config.settings import (
    PAPER_ANALYSES,
    AnalysisSettings,
    Device,
    Rate,
    Section,
    StftSettings,
    Threads,
)
from delta.config.validation import convert
from delta.errors import InputError, suggest
from delta.results.recycling import recycled
from delta.spectral.builds import Precision
from delta.spectral.card import current_card
from delta.spectral.on_card import CardSpectra
from delta.spectral.significance import coherence_significance
from delta.spectral.spectra import Spectra

T = TypeVar("T")


class _Options(Section, frozen=True, kw_only=True):
    fs: Rate
    threads: Threads
    precision: Precision
    device: Device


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
    pairs: PairRule = "all",
    channels: Selection | None = None,
    band_hz: tuple[float, float] | None = None,
    max_lag_s: float | None = None,
    precision: Precision = "single",
    threads: int = 1,
    device: Device = "cpu",
) -> xr.Dataset:
    """Cross-power, coherence, cross-phase and cross-correlation of pairs of channels.

    `samples` is (channel, time), taken at `fs` Hz, and is analysed as one chunk, as it is.
    Channels are called `names`, or else "0", "1", and so on. `analyses` may also name
    `cross_spectrum` and `auto_power`. The other arguments are the config's keys of the same names.
    """
    array = _as_samples(samples)
    options = _checked(_Options, fs=fs, threads=threads, precision=precision, device=device)
    stft = _checked(StftSettings, nfft=nfft, overlap=overlap, window=window, detrend=detrend)
    stft.require_two_segments(
        array.shape[1], f"the {array.shape[1]} samples of each channel", len(array)
    )
    if names is not None and len(names) != len(array):
        raise InputError(f"{len(names)} names do not fit {len(array)} channels: give one for each")
    settings = _analyses(
        analyses,
        ref=ref,
        cmp=cmp,
        pairs=pairs,
        channels=channels,
        band_hz=band_hz,
        max_lag_s=max_lag_s,
    )
    labels = [str(name) for name in (range(len(array)) if names is None else names)]
    plan, blank = _prepare(msgspec.json.encode((options, stft, settings, labels)), array.shape[1])

    spectra: Spectra | CardSpectra
    if options.device == "gpu":
        card = current_card()
        spectra, empty = CardSpectra(card, plan.stft, array), card.host_array
    else:
        buffer = recycled((plan.stft.layout(array.shape[1]).nbytes,), np.uint8)
        spectra, empty = plan.stft(array, buffer=buffer, threads=options.threads), recycled
    arrays = {output.name: empty(output.shape, output.dtype) for output in plan.outputs}
    for batch in plan.batches:
        for error in batch.compute(spectra, arrays, options.threads).values():
            raise error
    found = blank.copy(data=arrays)
    for name in found.coords.keys() - found.xindexes.keys():  # the copy shares these with `blank`
        found.variables[name].data = found.variables[name].data.copy()
    return found


@lru_cache(maxsize=2)
def _prepare(request: bytes, n_samples: int) -> tuple[Plan, xr.Dataset]:
    """The plan, and the result with all but its values. Chunk after chunk has the same.

    The settings come as JSON, which can be hashed.
    """
    options, stft, analyses, names = msgspec.json.decode(
        request, type=tuple[_Options, StftSettings, list[AnalysisSettings], list[str]]
    )
    channels = Channels.in_a_line(names)
    outputs = [
        declare_output(
            analysis,
            "",
            channels=channels,
            fs=options.fs,
            nfft=stft.nfft,
            precision=options.precision,
            unit="a.u.",
        )
        for analysis in analyses
    ]
    plan = make_plan(outputs, stft, options.fs, options.precision)
    n_segments = plan.stft.n_segments(n_samples)
    blank = xr.Dataset(
        {o.name: (o.dims, np.broadcast_to(np.nan, o.shape), o.attributes) for o in outputs},
        {name: each for o in outputs for name, each in o.coordinates(names).items()},
        {"fs": options.fs, "nfft": stft.nfft},
    ).assign_coords(segments=n_segments)
    if "coherence" in blank:
        blank.coords["significance"] = coherence_significance(
            plan.stft.window, stft.hop, n_segments
        )
    return plan, blank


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
        if kind not in KINDS:
            raise InputError(f"analyses cannot have {kind!r}: {suggest(str(kind), KINDS)}")
    settings = [_checked(AnalysisSettings, kind=kind, **selection) for kind in kinds]
    for key in set.intersection(*map(idle_keys, settings)):
        raise InputError(f"{key} does not apply to {' or '.join(kinds)}: leave it out")
    return settings


def _checked(settings: type[T], **arguments: object) -> T:
    return convert({key: _plain(value) for key, value in arguments.items()}, settings)


def _plain(value: object) -> object:
    """Arguments are checked as a config's values are, which know nothing of NumPy."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value
