"""A model of novelty: a mixture of Gaussians over chunks' features, and the score that it gives.

Its file is a .npz of plain arrays, so loading one runs no code and needs no scikit-learn.
"""

from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import msgspec
import numpy as np
from msgspec import Struct

from delta.analysis.screening import Screen
from delta.config.settings import StftSettings
from delta.errors import InputError
from delta.model.messages import ChunkData, Header
from delta.runtime.files import atomic_output
from delta.spectral.cross import all_bins
from delta.spectral.signal import Floats
from delta.spectral.spectra import aligned_bytes
from delta.spectral.stft import Stft
from delta.spectral.windows import make_window
from delta.triage.features import MIN_NFFT, N_FEATURES, Features
from delta.triage.scorer import Scorer

MODEL_VERSION = 2  # This is the version of all of Delta's formats.
KEY = "triage.score.model"
MAX_FILE_BYTES = 2**26


class Signals(Struct, frozen=True):
    """The kind of recording that a model knows, and how its summaries were computed."""

    channels: list[str]
    fs: float
    chunk_size: int
    level_unit: str
    stft: StftSettings
    block_size: int

    def mismatch(self, header: Header, screen: Screen) -> str | None:
        """Return how a stream differs, to follow "the model was fitted to", or else None."""
        timebase = header.timebase
        names = header.channels.names
        if len(names) != len(self.channels):
            return f"{len(self.channels)} channels, not {len(names)}"
        for ours, theirs in zip(self.channels, names, strict=True):
            if ours != theirs:
                return f"the channel {ours}, not {theirs}"
        if not np.isclose(timebase.fs, self.fs, rtol=1e-3):
            return f"a sample rate of {self.fs:g} Hz, not {timebase.fs:g}"
        if timebase.chunk_size != self.chunk_size:
            return f"chunks of {self.chunk_size} samples, not {timebase.chunk_size}"
        if screen.level_unit != self.level_unit:
            return f"levels in {self.level_unit}, not in {screen.level_unit}"
        return None

    def features(self) -> Features:
        """Return what computes the features of one shot's chunks."""
        return Features(self.block_size / self.fs, self.chunk_size // self.block_size)


class Training(Struct, frozen=True):
    """What a model was fitted to: `n_chunks` chunks of these runs, from one store."""

    version: int
    signals: Signals
    store: str
    runs: list[str]
    shots: list[int | None]
    n_chunks: int
    software: dict[str, str]


class NoveltyModel(NamedTuple):
    """A mixture of Gaussians, whose means and deviations are (component, feature)."""

    training: Training
    weights: Floats
    means: Floats
    deviations: Floats

    def novelty(self, features: Floats) -> float:
        """Return how unlikely a chunk is, as minus the logarithm of its density.

        A feature below its usual value counts as usual, since calm is of no interest.
        """
        excess = np.maximum(features - self.means, 0) / self.deviations
        costs = np.sum(np.square(excess) / 2 + np.log(self.deviations), axis=1)
        return float(-np.logaddexp.reduce(np.log(self.weights) - costs))

    def save(self, path: Path) -> None:
        """Write the model's file."""
        training = msgspec.json.encode(self.training).decode()
        with atomic_output(path) as partial, partial.open("wb") as file:
            np.savez(
                file,
                fitted_to=training,
                weights=self.weights,
                means=self.means,
                deviations=self.deviations,
            )

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a model's file, or raise InputError."""
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError("it is too large")
            with path.open("rb") as raw, np.load(raw, allow_pickle=False) as file:
                training = msgspec.json.decode(str(file["fitted_to"]), type=Training)
                weights, means, deviations = (file[name].astype(float) for name in cls._fields[1:])
            model = cls(training, weights, means, deviations)
            model._require_sound()
        except (
            OSError,
            ValueError,
            KeyError,
            TypeError,
            EOFError,
            BadZipFile,
            msgspec.DecodeError,
        ) as error:
            cause = "it is not a file of plain arrays" if "pickle" in str(error) else str(error)
            raise InputError(
                f"{KEY}: {path} is no model ({getattr(error, 'strerror', None) or cause}): "
                "make one with the command train"
            ) from None
        return model

    def _require_sound(self) -> None:
        if self.training.version != MODEL_VERSION:
            raise ValueError(f"it has version {self.training.version}, not {MODEL_VERSION}")
        signals = self.training.signals
        count = self.weights.size
        shapes = (count,), (count, N_FEATURES), (count, N_FEATURES)
        if (
            tuple(array.shape for array in self[1:]) != shapes
            or not all(np.isfinite(array).all() for array in self[1:])
            or not (count and self.weights.min() > 0)
            or self.deviations.min() <= 0
            or not (0 < signals.block_size <= signals.chunk_size and signals.stft.nfft >= MIN_NFFT)
        ):
            raise ValueError("its arrays do not fit together")


class Novelty(Scorer):
    """Scores a chunk by how unlike the chunks of earlier runs it is."""

    def __init__(self, header: Header, screen: Screen, path: Path) -> None:
        """Load the model, and raise InputError unless it suits the stream."""
        super().__init__(header, screen)
        self.name = f"the model {path.name}"
        self._model = NoveltyModel.load(path)
        signals = self._signals = self._model.training.signals
        if mismatch := signals.mismatch(header, screen):
            raise InputError(
                f"{KEY}: {path.name} was fitted to {mismatch}: train one on runs of this source"
            )
        settings = signals.stft
        window = make_window(settings.window, settings.nfft)
        channels = np.arange(len(header.channels), dtype=np.int32)
        self._stft = Stft(
            signals.fs,
            window,
            settings.hop,
            settings.detrend,
            channels,
            all_bins(settings.nfft),
            "single",
        )
        self._buffer = aligned_bytes(self._stft.layout(signals.chunk_size).nbytes)
        self._features = signals.features()

    def __call__(self, chunk_data: ChunkData) -> float:
        """Return the chunk's novelty, or NaN if it is short or has no working channel."""
        if 2 * chunk_data.chunk.n_samples < self._signals.chunk_size:
            return np.nan  # Its spectrum is too noisy to compare.
        trace, is_usable = self.levels(chunk_data, self._signals.block_size)
        spectra = self._stft(chunk_data.samples, buffer=self._buffer)
        power = np.square(spectra.amplitude[:, : len(self._stft.bins)] * spectra.scale[:, None])
        features = self._features(power, trace, is_usable, follows_on=self.follows_on(chunk_data))
        return np.nan if features is None else self._model.novelty(features)
