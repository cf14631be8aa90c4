"""The source kind "mdsplus": one shot's signals on a server, recorded or still being written."""

import logging
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.channels import Channels, Indices
from delta.model.messages import Calibration, Header
from delta.model.timebase import Span, Timebase
from delta.sources.base import Growth, Source, stream_dtype
from delta.sources.kstar.source import OFFSET_KEY, measure_calibration
from delta.sources.mdsplus.diagnostics import diagnostic_for
from delta.sources.mdsplus.follower import Follower
from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.segment_reader import SegmentReader
from delta.sources.mdsplus.survey import (
    Timing,
    Track,
    begin_tracks,
    complete_tracks,
    read_status,
    remark_on_lengths,
)
from delta.sources.mdsplus.version import OpenNodes, fingerprint
from delta.sources.mdsplus.whole_reader import WholeReader

log = logging.getLogger(__name__)


class _Readers:
    """The two readers that together fill all rows, each for its kind of signal."""

    def __init__(self, pool: ConnectionPool, nodes: OpenNodes, tracks: Sequence[Track]) -> None:
        def by_row(is_segmented: bool) -> Mapping[int, Track]:
            return {row: t for row, t in enumerate(tracks) if t.is_segmented == is_segmented}

        self.segmented = SegmentReader(pool, nodes, by_row(True))
        self.whole = WholeReader(pool, nodes, by_row(False))

    def expect(self, samples: range) -> None:
        self.segmented.expect(samples)
        self.whole.expect(samples)

    def read(self, first: int, out: NDArray[Any]) -> None:
        self.segmented.read(first, out)
        self.whole.read(first, out)


class MdsplusSource(Source):
    """A source that reads a diagnostic or a list of nodes from an MDSplus server."""

    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        self._settings = settings
        diagnostic = diagnostic_for(settings, shot)
        signals = diagnostic.signals()
        self._pool = pool = ConnectionPool(settings, diagnostic.pulse, self._stop)
        self._resources.callback(pool.close)

        self._follower = Follower(pool, signals, settings, self._stop) if settings.follow else None
        if self._follower:
            self._follower.wait_for_start()
        statuses = self._follower.statuses if self._follower else read_status(pool, signals)
        self._tracks, absent = begin_tracks(pool, signals, statuses)
        remarks = [diagnostic.remark_on_absent(absent, len(signals))] if absent else []
        if not self._follower:
            complete_tracks(pool, self._tracks)
            remarks += remark_on_lengths(self._tracks)
        self._timing = Timing(pool, self._tracks, settings, diagnostic.time_unit)
        self.files = self._nodes = OpenNodes(pool, self._tracks, is_followed=settings.follow)
        self.is_slow = any(track.is_segmented for track in self._tracks)
        offset_window_s = settings.offset_window_s or diagnostic.offset_window_s
        if self._follower:
            self._wait_for_windows(self._follower, offset_window_s)
        self._readers = _Readers(pool, self._nodes, self._tracks)
        self._resources.callback(self._readers.whole.close)
        self._nodes.content_checksum = self._readers.whole.checksum

        channels, attributes = diagnostic.describe(pool)
        self._dtype = stream_dtype(*(track.dtype for track in self._tracks))
        whole = self._whole_timebase()
        unit = ", ".join(dict.fromkeys(filter(None, (t.pieces[0].unit for t in self._tracks))))
        units = {"samples": "V" if offset_window_s else unit, "time": self._timing.unit}
        return Header(
            shot=shot,
            source=f"{diagnostic.title} of shot {shot}",
            channels=self._streamed(channels),
            timebase=whole,
            dtype=self._dtype,
            calibration=offset_window_s and self._calibrate(whole, offset_window_s),
            attributes=attributes,
            units={key: text for key, text in units.items() if text},
            remarks=remarks + self._timing.remarks,
        )

    def _read(self, first: int, out: NDArray[Any]) -> None:
        self._readers.read(first, out)

    def read_rows(self, rows: Indices, span: Span) -> NDArray[Any]:
        """Return a span's samples of some channels. The others are not asked for."""
        samples = np.empty((len(rows), span.n_samples), self._dtype)
        readers = _Readers(self._pool, self._nodes, [self._tracks[row] for row in rows])
        with self._reading():
            readers.read(span.first_sample, samples)
        return samples

    def expect(self, timebase: Timebase) -> None:
        """Let the readers fetch ahead, up to the end of these samples."""
        self._readers.expect(range(timebase.spans[0].first_sample, timebase.stop_sample))

    def poll(self) -> Growth:
        """Ask the server for new segments, and return the chosen samples that it has so far."""
        follower = self._follower
        assert follower
        with self._reading():
            follower.poll(self._tracks, self._timing)
        self._readers.segmented.plan()
        settings = self._settings
        whole = self._whole_timebase()
        chosen = whole.between(settings.time_s, "source.time_s").first_chunks(settings.max_chunks)
        is_cut = chosen.stop_sample < whole.stop_sample
        is_cut |= chosen.n_samples == (settings.max_chunks or 0) * settings.chunk_size
        if is_cut or not follower.has_ended:
            return Growth(chosen.n_samples, is_cut)
        fault = follower.fault
        lengths = [track.edges[-1] for track in self._tracks]
        for remark in [] if fault else remark_on_lengths(self._tracks):
            log.warning("%s", remark)
            # The header has gone, so only the stream's end can tell the run of a real loss.
            if np.median(lengths) - min(lengths) >= settings.chunk_size:
                fault = remark
        return Growth(chosen.n_samples, True, fault, fingerprint(follower.statuses))

    def _paths(self) -> list[Path]:
        return []

    def _whole_timebase(self) -> Timebase:
        spans = self._timing.spans(min(track.edges[-1] for track in self._tracks))
        return Timebase(self._timing.clock.fs, self._settings.chunk_size, spans)

    def _streamed(self, channels: Channels) -> Channels:
        rows = {name: row for row, name in enumerate(channels.names)}
        return channels.subset(np.array([rows[t.signal.channel] for t in self._tracks], np.int32))

    def _wait_for_windows(
        self, follower: Follower, offset_window_s: tuple[float, float] | None
    ) -> None:
        """Wait for the samples that the header needs: its windows, and the first chunk."""
        settings = self._settings
        clock = self._timing.clock
        start_s = clock.time_s(0)
        first_s = max(settings.time_s[0], start_s) if settings.time_s else start_s
        windows = filter(None, (offset_window_s, settings.reference_window_s))
        ends_s = [first_s + settings.chunk_size / clock.fs, *(end for _, end in windows)]
        n_samples = ceil(min((max(ends_s) - start_s) * clock.fs, 2**62) - 1e-3)
        follower.wait_for(self._tracks, self._timing, n_samples)
        if len(clock.spans) > 1:
            raise InputError("the recording has pauses: read the shot without source.follow")
        if follower.fault and self._whole_timebase().n_samples < n_samples:
            raise InputError(follower.fault)

    def _calibrate(self, whole: Timebase, window_s: tuple[float, float]) -> Calibration:
        """Measure each channel's offset. The samples are in volts."""
        spans = whole.between(window_s, OFFSET_KEY).spans
        parts = [np.empty((len(self._tracks), span.n_samples), self._dtype) for span in spans]
        for span, part in zip(spans, parts, strict=True):
            self._readers.read(span.first_sample, part)
        baselines = (np.concatenate(rows) for rows in zip(*parts, strict=True))
        return measure_calibration(baselines, 1.0, window_s)
