"""Runs an analysis that a user wrote on one chunk."""

import dataclasses
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.analysis.batches import Arrays, Batch, BatchInputs, Refusals
from delta.analysis.plugins import declaration
from delta.analysis.signal_info import SignalInfo
from delta.errors import DeltaError, describe
from delta.model.channels import Indices
from delta.model.output import Output
from delta.spectral.signal import Floats, Signal
from delta.spectral.stft import Stft


class Chunk:
    """What an analysis of one's own is given: one chunk of its channels, preprocessed.

    `channels`, `R` and `z` describe the rows of `signal` and `spectra`. For an analysis over
    pairs, `ref` and `cmp` are each pair's two rows. A bad channel's row is NaN.
    """

    def __init__(self, batch: "PluginBatch", signal: Signal, start_s: float) -> None:
        self._signal, self._stft, self._start_s = signal, batch.stft, start_s
        channels = batch.signal_info.channels
        self.fs: float = batch.signal_info.fs
        self.unit: str = batch.signal_info.unit
        self.channels: list[str] = np.array(channels.names)[batch.used].tolist()
        self.R: Floats = channels.positions[0, batch.used]
        self.z: Floats = channels.positions[1, batch.used]
        self.ref: Indices = batch.ref.copy()
        self.cmp: Indices = batch.cmp.copy()

    @cached_property
    def signal(self) -> Floats:
        """(channel, time)"""
        return self._signal.values()

    @property
    def time(self) -> Floats:
        """Of each sample, in s."""
        return self._start_s + np.arange(len(self._signal.core)) / self.fs

    @cached_property
    def spectra(self) -> NDArray[np.complex128]:
        """(channel, segment, frequency). The mean of X conj(Y) over segments is S."""
        signal = self._signal
        return self._stft(signal.inner, origin=signal.origin, gain=signal.gain).segments()

    @property
    def frequency(self) -> Floats:
        """Of `spectra`, in Hz."""
        return np.array(self._stft.bins) * (self.fs / self._stft.nfft)


@dataclass(frozen=True, eq=False)
class PluginBatch(Batch):
    signal_info: SignalInfo
    options: Mapping[str, Any]
    stft: Stft
    used: Indices  # the streamed channels that it gets
    # Among those. Over channels there is no `cmp`.
    ref: Indices
    cmp: Indices
    needs_signal = True

    @classmethod
    def of(
        cls, output: Output, signal_info: SignalInfo, options: Mapping[str, Any], stft: Stft
    ) -> "PluginBatch":
        ref, cmp = output.members()
        used = np.union1d(ref, cmp) if len(cmp) else ref
        place = np.zeros(len(signal_info.channels), np.int32)
        place[used] = np.arange(len(used))
        stft = dataclasses.replace(stft, channels=place[used])
        return cls([output], 0, signal_info, options, stft, used, place[ref], place[cmp])

    def compute(self, inputs: BatchInputs, arrays: Arrays) -> Refusals:
        (output,), signal = self.outputs, inputs.signal().channels(self.used)
        try:
            function = declaration.find(output.kind, self.signal_info.import_path).function
            with threadpool_limits(inputs.threads):
                found = function(Chunk(self, signal, inputs.start_s), **self.options)
            self._take(found, arrays[output.name])
        except (Exception, SystemExit) as error:  # noqa: BLE001  (a user's, so of any kind)
            failure = DeltaError(f"{output.kind}: {describe(error)}{_place(error)}")
            failure.__cause__ = error
            return {output.name: failure}
        if output.over:
            is_masked = np.isnan(signal.gain)
            rows = is_masked[self.ref] | (is_masked[self.cmp] if len(self.cmp) else False)
            arrays[output.name][rows] = output.nan
        return {}

    def _take(self, found: Any, out: NDArray[Any]) -> None:
        values = np.asarray(found)
        if values.shape != out.shape or not np.can_cast(values.dtype, out.dtype, "same_kind"):
            dims = ", ".join(self.outputs[0].dims)
            raise DeltaError(
                f"it returned {'None' if found is None else f'{values.dtype} {values.shape}'}, and "
                f"declares {out.dtype} {out.shape} for ({dims}): make the two agree"
            )
        try:
            with np.errstate(over="raise"):
                out[...] = (
                    np.ma.filled(found.astype(out.dtype), np.nan) if np.ma.isMA(found) else values
                )
        except FloatingPointError:
            raise DeltaError(
                'single precision cannot hold its result: set "precision": "double"'
            ) from None


def _place(error: BaseException) -> str:
    """The user's own line, which is the outermost that is not ours."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    if not frames or isinstance(error, DeltaError):
        return ""
    last = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f" ({Path(last.filename).name}, line {last.lineno})"
