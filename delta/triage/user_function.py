"""The score that a user's own function of a `delta.Chunk` gives."""

from typing import Any

import numpy as np

from delta.analysis.plugins.batch import Chunk, location_of
from delta.analysis.plugins.declaration import import_function
from delta.analysis.plugins.thread import PluginThread
from delta.analysis.screening import Screen
from delta.analysis.signal_info import SignalInfo
from delta.config.settings import Config
from delta.errors import DeltaError, describe
from delta.model.messages import ChunkData, Header
from delta.spectral.signal import Signal
from delta.triage.scorer import Scorer

KEY = "triage.score"


class ScoreError(DeltaError):
    """A user's score has failed. The chunks then go in their order."""


class UserFunction(Scorer):
    """Calls the function with each chunk, which is normalised and masked but not filtered."""

    def __init__(self, header: Header, screen: Screen, name: str, config: Config) -> None:
        super().__init__(header, screen)
        self.name = name
        self._import_path = config.import_path
        self._timeout_s = config.processor.task_timeout_s
        self._thread = PluginThread()
        timebase = header.timebase
        # These five are the `ChunkLayout`.
        self.signal_info = SignalInfo(
            header.channels,
            timebase.fs,
            timebase.longest_chunk,
            config.stft.nfft,
            config.precision,
            screen.unit,
        )
        self.band_stft = self.signal_info.full_stft(config.stft)
        self.channels = self.ref_rows = self.band_stft.channels
        self.cmp_rows = self.channels[:0]

    def __call__(self, chunk_data: ChunkData) -> float:
        """Return the function's result, or raise ScoreError. A short chunk is not passed to it."""
        meta, samples = chunk_data
        if not self.band_stft.n_segments(meta.n_samples):
            return np.nan
        origin, gain, _ = self.screen(samples)
        signal = Signal(samples, origin, gain, range(meta.n_samples))
        chunk = Chunk(self, signal, self.header.timebase.chunk(meta.index).start_s)

        def call() -> Any:
            return np.asarray(import_function(self.name, self._import_path, KEY)(chunk))

        finished = self._thread.call(call, self._timeout_s)
        if finished is None:
            raise ScoreError(
                f"{self.name} took over processor.task_timeout_s for chunk {meta.index}"
            )
        if error := finished.exception():
            raise ScoreError(
                f"{self.name} failed at chunk {meta.index}: {describe(error)}{location_of(error)}"
            )
        result = finished.result()
        if result.size != 1 or result.dtype.kind not in "biuf":
            raise ScoreError(f"{self.name} returned {result.dtype} {result.shape}, not one number")
        return float(result.item())

    def close(self) -> None:
        """End the function's thread."""
        self._thread.close()
