"""`delta.analyze`, which runs the processor's analyses on one array in memory."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import ceil
from typing import Any

import msgspec
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from delta.analysis.entries import resolve_entry
from delta.analysis.plan import Plan, make_plan, trim_stft
from delta.analysis.preprocessing import Preprocessing
from delta.analysis.signal_info import SignalInfo
from delta.config.analyses import AnalysisSettings
from delta.config.section import Rate, Section
from delta.config.settings import Device, StftSettings, Threads
from delta.config.steps import StepSettings
from delta.errors import InputError
from delta.model.channels import Channels, PairRule, Selection
from delta.model.segments import Segmenting
from delta.registry.analyses import PAPER_ANALYSES
from delta.results.analysis_call import empty_result, make_entries
from delta.results.analyze_input import as_names, as_scalar, as_vector, read_input
from delta.results.arguments import validate_arguments
from delta.results.buffer_pool import BufferPool
from delta.results.user_warnings import warn_user
from delta.spectral.builds import Precision
from delta.spectral.signal import Signal
from delta.spectral.windows import is_list_of_values

# This pool and the cache of `_prepare` are process-wide. `analyze` is a plain function that users
# call for chunk after chunk, so there is no object of theirs in which either could be kept.
_buffer_pool = BufferPool()


class _Options(Section, frozen=True, kw_only=True):
    """The arguments of `analyze` that belong neither to the STFT nor to an analysis."""

    fs: Rate | None
    threads: Threads
    precision: Precision
    device: Device
    preprocess: list[StepSettings]
    R: list[float] | None
    z: list[float] | None


class _Default(int):
    """A default value, which can be told from the same number if a caller gives that."""


DEFAULT_NFFT = _Default(StftSettings().nfft)


def analyze(
    samples: ArrayLike,
    fs: float | None = None,
    nfft: int | None = DEFAULT_NFFT,
    *,
    overlap: float = 0.5,
    window: str | Sequence[str | float] | ArrayLike = "hann",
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
    """Compute cross-power, coherence, cross-phase, correlation or other analyses of an array.

    The samples are analysed as one chunk, by the same code as in a run. They are not normalised,
    and no channel is masked: for a window of a shot, use `Run.analyze`, which does both.

    Each channel is cut into overlapping segments, and S is the mean over the segments of X conj(Y),
    as a one-sided density, where X and Y are the Fourier transforms of the channels `ref` and
    `cmp`. Then:

    - ``cross_power`` is abs(S);
    - ``coherence`` is abs(S) / sqrt(Sxx Syy), from 0 to 1. It is not squared, so it is the square
      root of what `scipy.signal.coherence` returns;
    - ``cross_phase`` is the angle of S in rad, which is positive when `cmp` lags `ref`;
    - ``cross_correlation`` is `fs` times the inverse FFT of the two-sided S. It peaks at a negative
      lag when `cmp` lags `ref`.

    docs/maths.md defines the other kinds.

    Parameters
    ----------
    samples : array_like
        Real numbers in any unit: an array of (channel, time), a list of rows, or one channel. A NaN
        or a masked value makes the results of its own channel NaN. A DataArray, such as `open_shot`
        and `Run.signal` give, brings its own order of dimensions, names, positions and rate. It may
        also be a camera's (row, column, time).
    fs : float, optional
        The sample rate, in Hz. By default it follows from a DataArray's times or attributes.
    nfft : int, default 512
        The length of a segment, in samples. At least two segments must fit. If `window` is an
        array, the default is its length.
    overlap : float, default 0.5
        The share of a segment that overlaps the next one.
    window : str, sequence or array_like, default "hann"
        The name of a window, a name and its parameter such as ``("tukey", 0.25)``, or its values.
    detrend : {"constant", "linear", "none"}, default "constant"
        What is subtracted from each segment: its mean, a fitted line, or nothing.
    analyses : str or sequence of str, default the four above
        The kinds to compute. A function declared with `delta.output` is named "module:function".
    names : sequence of str, optional
        The name of each channel. By default they are a DataArray's own, or else "0", "1" and so on.
        They are also those numbers if `ref`, `cmp` or `channels` choose by them.
    ref, cmp : str, int or list, optional
        The channels to pair, by name or as a range such as "0-3". Each of `ref` is paired with each
        of `cmp`, and either defaults to all channels. A pair is computed in one order only.
    pairs : {"all", "self", "vertical", "horizontal"}, optional
        A rule that chooses the pairs instead. Neighbours are found from ECEI's `names`, such as
        "1204", or from `R` and `z`. Without either, each channel is paired with the next. The
        default is "all", but "self" for the bicoherence and "vertical" for ``skw``, which also
        takes `ref` with a direction.
    channels : str, int or list, optional
        The channels for analyses of single channels, such as ``auto_power``, and those among whose
        neighbours ``skw`` averages. By default all.
    band_hz : tuple of float, optional
        The lowest and highest frequency to keep, in Hz. By default 0 to `fs` / 2.
    max_lag_s : float, optional
        The largest lag of a correlation to keep, in s. By default half a segment.
    precision : {"single", "double"}, default "single"
        The precision of the arithmetic and of the results.
    threads : int, default 1
        The number of CPU threads to use.
    device : {"cpu", "gpu"}, default "cpu"
        Where the cross-spectra are computed. "gpu" needs CuPy.
    preprocess : sequence of mapping, optional
        Filters and other steps to apply first, written as in a config, such as
        ``[{"kind": "bandpass", "band_hz": [5e3, 9e3]}]``.
    R, z : array_like, optional
        Each channel's major radius and height, in m. ``skw`` needs positions. By default they are
        a DataArray's coordinates of those names.
    options : mapping, optional
        The keyword arguments for a function declared with `delta.output`.

    Returns
    -------
    xarray.Dataset
        One variable for each analysis, with a ``units`` attribute in which "a.u." is the unit of
        the samples. A result of pairs has the dimension ``pair``, with the coordinates ``ref`` and
        ``cmp``, and then ``frequency`` in Hz or ``lag`` in s. The coordinate ``segments`` is the
        number of segments. With coherence, ``significance`` is the level below which unrelated
        signals stay in 95 % of the frequency bins.

    Raises
    ------
    InputError
        If an argument is invalid, or applies to none of the analyses.
    DeltaError
        If single precision cannot hold a result, or if a user's function fails.

    Examples
    --------
    Two channels see a wave of 125 Hz in noise, and the second lags the first by 0.5 rad.

    >>> time = np.arange(20_000) / 1000
    >>> waves = np.sin(2 * np.pi * 125 * time - np.array([[0.0], [0.5]]))
    >>> noise = np.random.default_rng(0).normal(scale=0.1, size=waves.shape)
    >>> result = delta.analyze(waves + noise, fs=1000, nfft=128, names=["a", "b"], ref="a", cmp="b")
    >>> dict(result["coherence"].sizes)
    {'pair': 1, 'frequency': 65}
    >>> at_wave = result.isel(pair=0).sel(frequency=125)
    >>> round(float(at_wave["coherence"]), 2), round(float(at_wave["cross_phase"]), 2)
    (1.0, 0.5)
    """
    general = validate_arguments(
        _Options,
        fs=as_scalar(fs),
        threads=threads,
        precision=precision,
        device=device,
        preprocess=preprocess,
        R=as_vector(R),
        z=as_vector(z),
    )
    labels = None if names is None else as_names(names)
    array, fs, own_channels, is_order_stated = read_input(samples, general.fs)
    n_channels, n_samples = array.shape
    window = as_vector(window)
    if nfft is None or nfft is DEFAULT_NFFT:
        nfft = int(np.size(window) if is_list_of_values(window) else DEFAULT_NFFT)
    stft = validate_arguments(
        StftSettings, nfft=as_scalar(nfft), overlap=overlap, window=window, detrend=detrend
    )
    stft.require_two_segments(n_samples, f"the {n_samples} samples of each channel", n_channels)
    if n_channels > n_samples and not (is_order_stated or labels or general.R or general.z):
        warn_user(
            f"the samples are taken as {n_channels} channels of {n_samples} samples: transpose "
            "them if they are (time, channel), or else confirm this by giving the channels' names"
        )
    entries = make_entries(
        analyses,
        ref=ref,
        cmp=cmp,
        pairs=pairs,
        channels=channels,
        band_hz=band_hz,
        max_lag_s=max_lag_s,
        options=dict(options or {}),
    )
    selections = [getattr(entry, key) for entry in entries for key in ("ref", "cmp", "channels")]
    if own_channels and labels is None and _are_chosen_by_row(own_channels, selections):
        labels = [str(row) for row in range(n_channels)]
    described = _with_arguments(own_channels, labels, general, n_channels)
    encoded_settings = msgspec.msgpack.encode((fs, general, stft, entries, described))
    preprocessing, plan, template = _prepare(encoded_settings, n_samples)
    for warning in plan.warnings:
        warn_user(warning)

    arrays = plan.compute(
        preprocessing(Signal.of(array), general.threads),
        start_s=0.0,
        threads=general.threads,
        device=general.device,
        allocate=_buffer_pool.empty,
    )
    result = template.copy(data=arrays)
    # The copy shares these coordinates with the cached template, which a caller must not change.
    for name in result.coords.keys() - result.xindexes.keys():
        result.variables[name].data = result.variables[name].data.copy()
    return result


@lru_cache(maxsize=2)
def _prepare(encoded_settings: bytes, n_samples: int) -> tuple[Preprocessing, Plan, xr.Dataset]:
    """Return the preprocessing, the plan, and a result that lacks only its values.

    They are cached, because a caller usually analyses chunk after chunk in the same way. The
    settings come encoded so that they can be hashed.
    """
    fs, general, stft, entries, channels = msgspec.msgpack.decode(
        encoded_settings,
        type=tuple[float, _Options, StftSettings, list[AnalysisSettings], Channels],
    )
    preprocessing = Preprocessing.of(general.preprocess, fs, n_samples, general.precision)
    decimation = preprocessing.decimation
    n_decimated = ceil(n_samples / decimation)
    stft.require_two_segments(n_decimated, f"the {n_decimated} samples that the decimation leaves")
    signal_info = SignalInfo(
        channels, fs / decimation, n_decimated, stft.nfft, general.precision, "a.u."
    )
    analyses = [analysis for entry in entries for analysis in resolve_entry(entry, "", signal_info)]
    plan = make_plan(analyses, trim_stft(signal_info.full_stft(stft), analyses))

    template = empty_result(plan.outputs, channels)
    template.attrs = {"fs": signal_info.fs, "nfft": stft.nfft}
    segmenting = Segmenting.of(plan.stft.window, stft.hop, n_samples, decimation)
    n_segments = segmenting.count(n_samples)
    template.coords["segments"] = n_segments
    if any(analysis.spec.has_significance for analysis in analyses):
        template.coords["significance"] = segmenting.significance(n_segments)
    return preprocessing, plan, template


def _with_arguments(
    own: Channels | None, names: list[str] | None, general: _Options, count: int
) -> Channels:
    """Return an array's own channels, with the names and positions that the user has given."""
    per_channel = {"names": names, "values of R": general.R, "values of z": general.z}
    for description, values in per_channel.items():
        if values is not None and len(values) != count:
            raise InputError(
                f"{len(values)} {description} do not fit {count} channels: give one for each"
            )
    if own is None:
        return Channels.in_a_line(names or [str(row) for row in range(count)], general.R, general.z)
    if general.R is None and general.z is None:
        if names is None:
            return own
        R, z = ([getattr(channel, key) for channel in own.streamed] for key in "Rz")
        return Channels.in_a_line(names, R, z)
    return Channels.in_a_line(names or own.names, general.R, general.z)


def _are_chosen_by_row(own: Channels, selections: list[Selection | None]) -> bool:
    """Return whether the selections fit an array's row numbers, and do not fit its own names."""

    def fit(channels: Channels) -> bool:
        try:
            for selection in selections:
                channels.select(selection, "")
        except InputError:
            return False
        return True

    if fit(own):
        return False
    numbers = [str(row) for row in range(len(own))]
    if not fit(Channels.in_a_line(numbers)):
        return False
    if own.name_set & set(numbers):
        warn_user(
            f"the channels are named {own.names[0]} to {own.names[-1]}, which ref, cmp and "
            "channels do not fit, so those are taken as row numbers from 0: give names to confirm"
        )
    return True
