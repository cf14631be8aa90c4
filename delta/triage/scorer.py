"""The base class of the scores, and the view of a chunk that the built-in ones share."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from delta.analysis.screening import Screen
from delta.model.messages import ChunkData, Header
from delta.spectral.signal import Floats, block_means
from delta.triage.background import Mask, is_forming


class Levels(NamedTuple):
    """A chunk's levels along time, and which of its channels say anything about the plasma."""

    trace: Floats
    is_usable: Mask


def usable_channels(trace: Floats, is_bad: Mask, screen: Screen) -> Mask:
    """Return which channels are neither bad, nor still waiting for the plasma to form."""
    has_true_levels = screen.calibration is not None or screen.normalise != "none"
    return ~(is_bad | is_forming(trace)) if has_true_levels else ~is_bad


class Scorer(ABC):
    """Scores the chunks of one stream. It may remember them, so they must come in order of time.

    Attributes
    ----------
    name
        What the log, the ledger and the dashboard call the score.
    """

    name: str

    def __init__(self, header: Header, screen: Screen) -> None:
        self.header = header
        self.screen = screen

    @abstractmethod
    def __call__(self, chunk_data: ChunkData) -> float:
        """Return a chunk's score, which is higher for a more interesting one. NaN is the lowest."""

    def close(self) -> None:  # noqa: B027  (most hold nothing)
        """Release what the score holds."""

    def levels(self, chunk_data: ChunkData, block_size: int) -> Levels:
        """Screen a chunk, and average it over whole blocks of samples."""
        samples = chunk_data.samples
        bad_channels = self.screen(samples).bad_channels
        is_bad = np.array([name in bad_channels for name in self.screen.names])
        with np.errstate(invalid="ignore", over="ignore"):
            means = block_means(samples, block_size)[:, : max(samples.shape[1] // block_size, 1)]
            trace = self.screen.levels(means)
            return Levels(trace, usable_channels(trace, is_bad, self.screen))

    def follows_on(self, chunk_data: ChunkData) -> bool:
        """Return whether a chunk's samples continue those of the chunk before it."""
        return self.header.timebase.offset(chunk_data.chunk.index) > 0
