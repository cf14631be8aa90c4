"""Runs a plug-in, which is an analysis that a user wrote, on one chunk."""

import dataclasses
import traceback
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.analysis.families.base import Analysis, Arrays, Batch, BatchInputs, Failures, InputForm
from delta.analysis.plugins.declaration import load_plugin, plugin_axes
from delta.analysis.signal_info import SignalInfo
from delta.errors import DeltaError, describe
from delta.model.channels import Indices
from delta.model.output import Axis
from delta.spectral.signal import Floats, Signal
from delta.spectral.stft import Stft

PACKAGE = f"{Path(__file__).parents[2]}/"


class ChunkLayout(Protocol):
    """What a `Chunk` needs to know besides its samples. `PluginBatch` describes the attributes."""

    signal_info: SignalInfo
    channels: Indices
    ref_rows: Indices
    cmp_rows: Indices
    band_stft: Stft


class Chunk:
    """One preprocessed chunk of the chosen channels, as a user's analysis function receives it.

    Delta makes it, and passes it to each function that is declared with `delta.output`, or that
    is named in ``triage.score``. A bad channel's rows of `signal` and `spectra` are NaN.

    Attributes
    ----------
    fs : float
        The sample rate after the preprocessing, in Hz.
    unit : str
        The unit of `signal`, such as "dT/T".
    channels : list of str
        The name of the channel in each row of `signal` and `spectra`.
    R, z : ndarray of float
        The major radius and the height of each of those channels, in m, or NaN if unknown.
    ref, cmp : ndarray of int
        For an analysis over pairs, the two rows of each pair. Otherwise `ref` counts the rows, and
        `cmp` is empty.

    Examples
    --------
    This analysis prints what it is given, and returns the RMS of each channel.

    >>> import pathlib, sys
    >>> _ = pathlib.Path("my_rms.py").write_text('''
    ... import delta
    ...
    ... @delta.output(over="channel", unit="{}")
    ... def rms(chunk):
    ...     print(chunk.channels, chunk.signal.shape, "until", chunk.time[-1], "s")
    ...     print(chunk.spectra.shape, "up to", chunk.frequency[-1], "Hz")
    ...     return chunk.signal.std(axis=1)
    ... ''')
    >>> sys.path.append(str(pathlib.Path.cwd()))
    >>> square_waves = np.outer([1, 3], (-1) ** np.arange(1000))
    >>> result = delta.analyze(square_waves, 1e3, 100, names=["a", "b"], analyses="my_rms:rms")
    ['a', 'b'] (2, 1000) until 0.999 s
    (2, 19, 51) up to 500.0 Hz
    >>> result["rms"].values.tolist()
    [1.0, 3.0]
    """

    def __init__(self, batch: ChunkLayout, signal: Signal, start_s: float) -> None:
        self._signal = signal
        self._stft = batch.band_stft
        self._start_s = start_s
        signal_info = batch.signal_info
        self.fs: float = signal_info.fs
        self.unit: str = signal_info.unit
        self.channels: list[str] = np.array(signal_info.channels.names)[batch.channels].tolist()
        self.R: Floats = signal_info.channels.positions[0, batch.channels]
        self.z: Floats = signal_info.channels.positions[1, batch.channels]
        self.ref: Indices = batch.ref_rows.copy()
        self.cmp: Indices = batch.cmp_rows.copy()

    @cached_property
    def signal(self) -> Floats:
        """The preprocessed samples, (channel, time), in `unit` and in double precision."""
        return self._signal.values()

    @property
    def time(self) -> Floats:
        """The time of each sample of `signal`, in s."""
        return self._start_s + np.arange(len(self._signal.core)) / self.fs

    @cached_property
    def spectra(self) -> NDArray[np.complex128]:
        """The STFT within the analysis's `band_hz`, (channel, segment, frequency).

        It is in `unit` per sqrt(Hz), so that the mean of X conj(Y) over the segments is the
        one-sided cross-spectral density of the channels with the rows X and Y.
        """
        signal = self._signal
        return self._stft(signal.inner, origin=signal.origin, gain=signal.gain).segments()

    @property
    def frequency(self) -> Floats:
        """The frequencies of `spectra`, in Hz."""
        return np.array(self._stft.bins) * (self.fs / self._stft.nfft)


class PluginBatch(Batch):
    """Calls a user's function with a `Chunk`, and checks its result against its declaration.

    Attributes
    ----------
    signal_info : SignalInfo
        The facts about the signal of all channels.
    channels : ndarray of int
        The numbers of the channels that the function gets.
    ref_rows, cmp_rows : ndarray of int
        The place among those of each channel of `ref` and `cmp`.
    band_stft : Stft
        The transform of those channels within `band_hz`, for a function that asks for spectra.
    """

    input_form = InputForm.SIGNAL
    is_divisible = False
    is_users_code = True

    def __post_init__(self) -> None:
        """Find the row that each chosen channel has in what the function gets."""
        (analysis,) = self.analyses
        self.signal_info = analysis.signal_info
        self.channels = np.union1d(self.ref, self.cmp) if len(self.cmp) else self.ref
        row_of_channel = np.zeros(len(analysis.signal_info.channels), np.int32)
        row_of_channel[self.channels] = np.arange(len(self.channels))
        self.ref_rows = row_of_channel[self.ref]
        self.cmp_rows = row_of_channel[self.cmp]
        self.band_stft = dataclasses.replace(
            self.stft, channels=row_of_channel[self.channels], bins=analysis.bins
        )

    @classmethod
    def axes(cls, analysis: Analysis) -> list[Axis]:
        """Return the axes that the plug-in declares."""
        return plugin_axes(analysis)

    def load(self) -> None:
        """Import the user's module, or raise InputError."""
        (analysis,) = self.analyses
        load_plugin(analysis.kind, analysis.signal_info.import_path)

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Failures:
        """Fill the array with the function's result, or return whatever error it raised."""
        (analysis,) = self.analyses
        out = arrays[analysis.name]
        signal = inputs.signal().channels(self.channels)
        try:
            function = load_plugin(analysis.kind, analysis.signal_info.import_path).function
            with threadpool_limits(inputs.threads):
                result = function(Chunk(self, signal, inputs.start_s), **analysis.settings.options)
            self._copy_result(result, out)
        except (Exception, SystemExit) as error:  # noqa: BLE001  (A user's code may raise anything.)
            failure = DeltaError(f"{analysis.kind}: {describe(error)}{location_of(error)}")
            failure.__cause__ = error
            return {analysis.name: failure}
        if analysis.output.over:
            is_masked = np.isnan(signal.gain)
            out[is_masked[self.ref_rows]] = analysis.output.fill_value
            if len(self.cmp_rows):
                out[is_masked[self.cmp_rows]] = analysis.output.fill_value
        return {}

    def _copy_result(self, result: Any, out: NDArray[Any]) -> None:
        """Copy the function's result into `out`. Raise DeltaError if its shape or type is wrong."""
        values = np.asarray(result)
        if values.shape != out.shape or not np.can_cast(values.dtype, out.dtype, "same_kind"):
            returned = "None" if result is None else f"{values.dtype} {values.shape}"
            dims = ", ".join(self.outputs[0].dims)
            raise DeltaError(
                f"it returned {returned}, and declares {out.dtype} {out.shape} for ({dims}): "
                "make the two agree"
            )
        try:
            with np.errstate(over="raise"):
                if np.ma.isMA(result):
                    values = np.ma.filled(result.astype(out.dtype), np.nan)
                out[...] = values
        except FloatingPointError:
            raise DeltaError(
                'single precision cannot hold its result: set "precision": "double"'
            ) from None


def location_of(error: BaseException) -> str:
    """Return text such as " (mine.py, line 20)" for where in the user's file an error arose.

    The user's file is the outermost one in the traceback that is not Delta's.
    """
    traceback_frames = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in traceback_frames if not frame.filename.startswith(PACKAGE)]
    if not frames or isinstance(error, DeltaError):
        return ""
    last = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f" ({Path(last.filename).name}, line {last.lineno})"
