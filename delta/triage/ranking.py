"""Scores a stream's chunks, and decides in which order they are sent."""

import logging
import time
from contextlib import closing
from math import isnan
from pathlib import Path

import numpy as np

from delta.analysis.screening import Screen
from delta.config.settings import Config
from delta.config.triage import ACTIVITY, ModelFile, TriageSettings
from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.model.messages import MAX_LISTED_CHECKSUMS, ChunkData, Header
from delta.model.reduction import Ranking, best_first
from delta.transport.sending_order import ChunkReader, SendingOrder
from delta.triage.activity import Activity
from delta.triage.novelty import Novelty
from delta.triage.scorer import Scorer
from delta.triage.user_function import ScoreError, UserFunction

log = logging.getLogger(__name__)

# A live stream spends at most this long on scores before it sends the next chunk.
MAX_SCORING_S = 1.0


def open_scorer(config: Config, header: Header) -> Scorer:
    """Return the config's score for a stream, or raise InputError if it does not suit that."""
    assert config.triage
    timebase = header.timebase
    if timebase.is_live and config.triage.send < 1:
        raise InputError("triage.send would lose the rest of a live stream: remove it")
    if timebase.n_chunks > MAX_LISTED_CHECKSUMS:
        raise InputError(
            f"triage ranks {MAX_LISTED_CHECKSUMS} chunks at most, and the source has "
            f"{timebase.n_chunks}: raise source.chunk_size"
        )
    screen = Screen.of(header, config.source)
    score = config.triage.score
    if isinstance(score, ModelFile):
        return Novelty(header, screen, Path(score.model))
    if score == ACTIVITY:
        return Activity(header, screen)
    return UserFunction(header, screen, score, config)


def rank_shot(config: Config, header: Header, margin: int, read: ChunkReader) -> Ranking | None:
    """Score every chunk of a recorded shot. Return None, with a warning, if a user's score fails.

    `margin` is the number of samples that the filters need on either side of a chunk.
    """
    assert config.triage
    with closing(open_scorer(config, header)) as scorer:
        try:
            chunks = map(read, range(header.timebase.n_chunks))
            scores = np.array([scorer(chunk) if chunk else np.nan for chunk in chunks])
            if np.isnan(scores).all():
                raise ScoreError(f"{scorer.name} has given no chunk a score")
        except ScoreError as error:
            _warn_of_failure(error)
            return None
    finite = np.nan_to_num(scores, nan=np.nan_to_num(np.nanmin(scores))).tolist()
    return Ranking(scorer.name, finite, _order(config.triage, header, margin, finite))


def _order(settings: TriageSettings, header: Header, margin: int, scores: list[float]) -> list[int]:
    """Return the chunks to send. Each comes after those that its margins reach into."""
    timebase = header.timebase
    reach = timebase.reach(margin)
    order = []
    for index in best_first(scores)[: settings.n_sent(len(scores))]:
        order += [*(near for near in timebase.around(index, reach) if near != index), index]
    # With these, the stored samples explain the offsets and the reference levels in the header.
    calibration = header.calibration
    windows_s = (
        calibration and calibration.offset_window_s,
        header.settings.get("reference_window_s"),
    )
    for from_s, to_s in filter(None, windows_s):
        spans = enumerate(timebase.chunks())
        order += [i for i, span in spans if span.between(from_s, to_s, timebase.fs).n_samples]
    return list(dict.fromkeys(order))


class LiveRanking:
    """Picks the best of the chunks of a live stream that wait to be sent."""

    def __init__(self, config: Config, header: Header) -> None:
        self._scorer: Scorer | None = open_scorer(config, header)
        self._order = SendingOrder(header)
        self._scores: dict[int, float] = {}

    def pick(self, waiting: ChunkSet, read: ChunkReader) -> ChunkData | None:
        """Score the chunks that are new, and return the best, or None if it cannot be read."""
        deadline = time.monotonic() + MAX_SCORING_S
        latest = None
        for index in waiting:
            if self._scorer is None or time.monotonic() > deadline:
                break
            if index not in self._scores and (latest := read(index)):
                self._score(self._scorer, latest)
        best = self._order.first_of(waiting, self._scores if self._scorer else None)
        chunk_data = latest if latest and latest.chunk.index == best else read(best)
        return chunk_data and chunk_data.with_score(self._scores.get(best))

    def close(self) -> None:
        """Close the score."""
        if self._scorer:
            self._scorer.close()
        self._scorer = None

    def _score(self, scorer: Scorer, chunk_data: ChunkData) -> None:
        try:
            score = scorer(chunk_data)
        except ScoreError as error:
            _warn_of_failure(error)
            self.close()
            return
        if isnan(score):
            score = min(self._scores.values(), default=0.0)
        self._scores[chunk_data.chunk.index] = float(np.nan_to_num(score))


def _warn_of_failure(error: ScoreError) -> None:
    log.warning("all chunks go in their order, since %s", error)
