"""The section `triage`, by which a generator sends the most interesting chunks first."""

import re
from math import ceil
from typing import Annotated

from msgspec import Meta

from delta.config.section import Section
from delta.errors import suggest

ACTIVITY = "activity"
FUNCTION_NAME = re.compile(r"[\w.]+:[\w.]+")


class ModelFile(Section, frozen=True, kw_only=True):
    """A model of novelty, in a file that the command `train` has written."""

    model: str


class TriageSettings(Section, frozen=True, kw_only=True):
    """How chunks are scored, and which share of them is sent at all."""

    score: str | ModelFile = ACTIVITY
    send: Annotated[float, Meta(gt=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        score = self.score
        if isinstance(score, str) and score != ACTIVITY and not FUNCTION_NAME.fullmatch(score):
            is_file = score.lower().endswith(".npz")
            remedy = f"write {{model: {score}}}" if is_file else suggest(score, [ACTIVITY])
            raise ValueError(
                f'score cannot be {score!r}: {remedy}; it may also be "package.module:function"'
            )

    def n_sent(self, n_chunks: int) -> int:
        """Return how many of a shot's chunks are sent for their own score."""
        return max(ceil(round(self.send * n_chunks, 6)), 1)
