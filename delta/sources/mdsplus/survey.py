"""Finds how a shot's signals lie on the server: their segments, types and times."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import isclose
from statistics import median_high

import numpy as np

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.timebase import Span
from delta.sources.conventions.clock import RATE_TOLERANCE, doubt_seconds
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.units import TIME_UNITS, find_unit
from delta.sources.mdsplus.clock import Clock, Ends, ends_of, fit_clock
from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.session import EvaluationError, Session
from delta.sources.mdsplus.signals import (
    DTYPES,
    EMPTY,
    MAX_DESCRIBED,
    Piece,
    Signal,
    Status,
    ask_pieces,
    ask_status,
    ask_times,
    batches,
)

# The server reads all of a whole signal to describe it, so fewer go into one request.
MAX_WHOLE_DESCRIBED = 4
# A range in single precision may give a few times too few: at most this many, or this share.
MAX_MISSING_TIMES = 2
MAX_MISSING_SHARE = 1e-3


@dataclass(eq=False)
class Track:
    """One signal, and what is known of it so far.

    Attributes
    ----------
    pieces
        Its segments from the first on, or the whole signal as one piece.
    edges
        The number of each piece's first sample, followed by the total.
    """

    signal: Signal
    status: Status
    pieces: list[Piece] = field(default_factory=list)
    edges: list[int] = field(default_factory=lambda: [0])

    @property
    def is_segmented(self) -> bool:
        """Whether the signal is stored in segments."""
        return self.status.n_segments > 0

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type of its samples."""
        return np.dtype(DTYPES[self.pieces[0].kind])

    def expression(self, index: int) -> str:
        """Return the expression for a piece."""
        return self.signal.piece(index if self.is_segmented else None)

    def add(self, piece: Piece | EvaluationError) -> None:
        """Append the next piece, or raise InputError if it cannot be part of a channel."""
        name = self.signal.tdi
        name = f"segment {len(self.pieces)} of {name}" if self.is_segmented else name
        remedy = "leave it out"
        if isinstance(piece, EvaluationError):
            raise InputError(f"{name} cannot be read as a signal ({piece}): {remedy}")
        if piece.kind not in DTYPES or piece.time_kind not in DTYPES:
            raise InputError(f"{name} or its time is not of integers or real numbers: {remedy}")
        if piece.n_dims != 1:
            raise InputError(f"{name} has {piece.n_dims} dimensions, and a channel one: {remedy}")
        if self.pieces and DTYPES[piece.kind] != DTYPES[self.pieces[0].kind]:
            raise InputError(f"{name} is of another type than the first: {remedy}")
        n_missing = piece.n_samples - piece.n_times
        if n_missing > max(MAX_MISSING_TIMES, MAX_MISSING_SHARE * piece.n_samples):
            raise InputError(
                f"{name} has {piece.n_samples} samples and {piece.n_times} times: {remedy}"
            )
        self.pieces.append(piece)
        self.edges.append(self.edges[-1] + piece.n_samples)


def read_status(pool: ConnectionPool, signals: Sequence[Signal]) -> list[Status]:
    """Return the status of each signal."""
    tasks = (partial(ask_status, signals=batch) for batch in batches(signals, MAX_DESCRIBED))
    return list(chain.from_iterable(pool.run_all(tasks)))


def describe(
    pool: ConnectionPool, wanted: Sequence[tuple[Track, int]]
) -> list[Piece | EvaluationError]:
    """Return the description of each track's piece, or the server's error for it."""
    size = MAX_DESCRIBED if all(track.is_segmented for track, _ in wanted) else MAX_WHOLE_DESCRIBED
    expressions = [track.expression(index) for track, index in wanted]
    tasks = (partial(describe_each, expressions=batch) for batch in batches(expressions, size))
    return list(chain.from_iterable(pool.run_all(tasks)))


def describe_each(session: Session, expressions: Sequence[str]) -> list[Piece | EvaluationError]:
    """Describe pieces in one request, or one by one if the server refuses any of them."""
    try:
        return list(ask_pieces(session, expressions))
    except EvaluationError as error:
        if len(expressions) == 1:
            return [error.with_traceback(None)]
    return [describe_each(session, [expression])[0] for expression in expressions]


def absence(signal: Signal, first: Piece | EvaluationError) -> str | None:
    """Return why a signal with this first piece has no samples, or None if it may have some."""
    if isinstance(first, EvaluationError):
        return EMPTY if first.code == "TreeNODATA" else None
    # For a name or a shot that it does not know, ptdata2 gives one zero.
    return EMPTY if first.n_samples < (1 if signal.is_node else 2) else None


def begin_tracks(
    pool: ConnectionPool, signals: Sequence[Signal], statuses: Sequence[Status]
) -> tuple[list[Track], dict[Signal, str]]:
    """Return a track with the first piece of each signal, and why any of them has no samples."""
    causes = {}
    candidates = []
    for signal, status in zip(signals, statuses, strict=True):
        if status.absence:
            causes[signal] = status.absence
        else:
            candidates.append(Track(signal, status))
    tracks = []
    for track, first in zip(candidates, describe(pool, [(t, 0) for t in candidates]), strict=True):
        if _is_unfilled(track, 0, first):
            causes[track.signal] = EMPTY
        elif cause := absence(track.signal, first):
            causes[track.signal] = cause
        else:
            track.add(first)
            tracks.append(track)
    return tracks, {signal: causes[signal] for signal in signals if signal in causes}


def extend_tracks(pool: ConnectionPool, stops: dict[Track, int]) -> None:
    """Add the segments of each track, up to its number in `stops`."""
    wanted = [(t, index) for t, stop in stops.items() for index in range(len(t.pieces), stop)]
    for (track, index), piece in zip(wanted, describe(pool, wanted), strict=True):
        if not _is_unfilled(track, index, piece):
            track.add(piece)


def complete_tracks(pool: ConnectionPool, tracks: Sequence[Track]) -> None:
    """Add all segments to tracks that have their first.

    To describe a segment the server has to read it. So of the nodes that have the same first and
    last segment and the same size, one stands for all, if its segments are of one length.
    """
    unfinished = [track for track in tracks if track.status.n_segments > 1]
    lasts = describe(pool, [(track, track.status.n_segments - 1) for track in unfinished])
    alike = defaultdict(list)
    for track, last in zip(unfinished, lasts, strict=True):
        shape = str(last) if isinstance(last, EvaluationError) else last
        alike[track.pieces[0], shape, track.status[1:]].append(track)
    extend_tracks(pool, {lead: lead.status.n_segments for lead, *_ in alike.values()})
    irregular = []
    for lead, *others in alike.values():
        if len({piece.n_samples for piece in lead.pieces[:-1]}) > 1:
            irregular += others
            continue
        for track in others:
            track.pieces, track.edges = lead.pieces, lead.edges
    extend_tracks(pool, {track: track.status.n_segments for track in irregular})


def _is_unfilled(track: Track, index: int, piece: Piece | EvaluationError) -> bool:
    """Return whether a piece is a last segment that has been begun, and has no sample yet."""
    is_open = index == track.status.n_segments - 1 and track.status.n_unfilled > 0
    return is_open and (isinstance(piece, EvaluationError) or not piece.n_samples)


class Timing:
    """The clock that all tracks share. It is that of the longest, and the others must fit it.

    Parameters
    ----------
    usual_unit
        The unit of times that state none, if the diagnostic has one.

    Attributes
    ----------
    unit
        The unit in which the times were read, in words.
    remarks
        What a user should check, as sentences.
    """

    def __init__(
        self,
        pool: ConnectionPool,
        tracks: Sequence[Track],
        settings: SourceSettings,
        usual_unit: str | None,
    ) -> None:
        self._hints = Hints(time_unit=settings.time_unit)
        self._usual_unit = usual_unit
        self._per_second: dict[str, float] = {}
        self.remarks: list[str] = []
        self._lead = lead = max(tracks, key=lambda track: track.edges[-1])
        self._is_ignored = settings.time is False or self._counts_samples(lead)
        if self._is_ignored:
            if not settings.fs:
                cause = "is ignored" if settings.time is False else "only counts the samples"
                raise InputError(f"the time of {lead.signal.tdi} {cause}: set source.fs, in Hz")
            self.clock = Clock(settings.fs, [Span(0, 1, 0.0)])
            self.unit = ""
            return
        self.clock = self._fit(pool, settings.fs)
        known = settings.time_unit or lead.pieces[0].time_unit or usual_unit
        unit = find_unit(known or "", TIME_UNITS)
        self.unit = unit.symbol if unit else "s" if settings.fs else "s (assumed)"
        if not (unit or settings.fs):
            name = f"the time of {lead.signal.tdi}"
            start_s = self.clock.time_s(0)
            self.remarks += doubt_seconds(name, self.clock.fs, start_s, lead.edges[-1], "source.")
        for track in {id(track.pieces): track for track in tracks}.values():
            for index in range(len(track.pieces)):
                self.require_fit(track, index)

    def require_fit(self, track: Track, index: int) -> None:
        """Raise InputError unless the times of a track's piece are the clock's."""
        if self._is_ignored:
            return
        for stamp in self._ends(track, index):
            if not self.clock.fits(stamp):
                raise InputError(
                    f"sample {stamp.sample} of {track.signal.tdi} is at {stamp.time_s:.9g} s, and "
                    f"at {self.clock.time_s(stamp.sample):.9g} s on the clock of "
                    f"{self._lead.signal.tdi}, which runs at {self.clock.fs:.9g} Hz: the channels "
                    "of a source must share their times"
                )

    def spans(self, n_samples: int) -> list[Span]:
        """Return the spans of the first `n_samples` samples."""
        *earlier, last = [span for span in self.clock.spans if span.first_sample < n_samples]
        return [*earlier, Span(last.first_sample, n_samples - last.first_sample, last.start_s)]

    def _fit(self, pool: ConnectionPool, given_fs: float | None) -> Clock:
        lead = self._lead
        times = pool.run(partial(ask_times, expression=lead.expression(0)))[: lead.edges[1]]
        ends = [self._ends(lead, index) for index in range(len(lead.pieces))]
        per_second = self._unit_per_second(lead)
        fit = partial(fit_clock, times, ends, per_second=per_second, name=lead.signal.tdi)
        try:
            return fit(given_fs)
        except InputError:
            if not given_fs:
                raise
        clock = fit(None)
        if isclose(clock.fs, given_fs, rel_tol=RATE_TOLERANCE):
            return clock
        remedy = "correct or remove source.fs"
        for unit in TIME_UNITS.values():
            if isclose(clock.fs / per_second * unit.per_si, given_fs, rel_tol=RATE_TOLERANCE):
                remedy = f"its time is probably in {unit.symbol}, so set source.time_unit to that"
        raise InputError(f"{lead.signal.tdi} runs at {clock.fs:g} Hz, not {given_fs:g}: {remedy}")

    def _ends(self, track: Track, index: int) -> Ends:
        return ends_of(track.pieces[index], track.edges[index], self._unit_per_second(track))

    def _unit_per_second(self, track: Track) -> float:
        stated = track.pieces[0].time_unit
        if stated not in self._per_second:
            name = f"the time of {track.signal.tdi}"
            unit = self._hints.unit("time_unit", name, stated, TIME_UNITS, self.remarks)
            self._per_second[stated] = (unit or TIME_UNITS[self._usual_unit or "s"]).per_si
        return self._per_second[stated]

    def _counts_samples(self, track: Track) -> bool:
        """Return whether a node has no time axis, for which the server gives 0, 1, 2 and so on."""
        first = track.pieces[0]
        is_integer = np.dtype(DTYPES[first.time_kind]).kind != "f"
        is_count = (first.first_time, first.last_time) == (0, first.n_samples - 1)
        return is_integer and is_count and not (first.time_unit or self._hints.time_unit)


def remark_on_lengths(tracks: Sequence[Track]) -> list[str]:
    """Return a remark if the channels differ in length, since the shot ends with the shortest."""
    lengths = {track.signal.channel: track.edges[-1] for track in tracks}
    usual = median_high(lengths.values())
    shortest = min(lengths, key=lengths.__getitem__)
    longest = max(lengths, key=lengths.__getitem__)
    if lengths[shortest] < usual:
        return [
            f"channel {shortest} has {lengths[shortest]} samples and others {usual}, so the shot "
            "ends there: leave it out of source.channels to have the rest"
        ]
    if lengths[longest] > usual:
        return [f"channel {longest} has more samples than others, which are left out"]
    return []
