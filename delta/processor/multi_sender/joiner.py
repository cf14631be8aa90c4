"""Several senders' hops as one: each chunk is joined from the same chunk of them all."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Self

import numpy as np

from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import PeerError, StoppedError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta, End, Gap, Header
from delta.processor.multi_sender.sender_reader import SenderReader
from delta.runtime.stop import Stop, WakeEvent
from delta.sources.joined_header import join_headers
from delta.transport.accounting import DurableChunks
from delta.transport.outages import GaveUpError
from delta.transport.receiver import DEFAULT_POLICY, ReceiverPolicy

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.1


class Joiner:
    """A `ChunkReceiver` whose chunks have the channels of all senders."""

    sender_keeps_unacked = True

    def __init__(
        self,
        config: Config,
        stop: Stop,
        window: int,
        visible: Callable[[Config], Header | None],
        policy: ReceiverPolicy = DEFAULT_POLICY,
    ) -> None:
        """`visible` gives a sender's header if its source can be seen from here."""
        self._stop, self._visible, self._wakeup = stop, visible, WakeEvent()
        self._policy = replace(policy, keep_waiting=self._does_good)
        self.end: End | None = None
        self._is_leaving_some = False
        self._error: BaseException | None = None
        self._owners: dict[int, list[SenderReader]] = {}  # of each chunk that is not yet acked
        self._begun = NO_CHUNKS
        self._went_without: dict[str, ChunkSet] = defaultdict(ChunkSet)
        self._waited_s: dict[str, float] = {}  # for the next chunk
        self._feeds: list[SenderReader] = []
        with ExitStack() as self._resources:
            self._resources.callback(self._wakeup.close)
            for own in sender_configs(config):
                self._feeds.append(
                    feed := SenderReader(own, stop, window, self._wakeup, self._policy)
                )
                self._resources.callback(lambda feed=feed: feed.close(self._error))  # type: ignore[misc]
            for feed in self._feeds:
                feed.task.result()
            self._resources = self._resources.pop_all()

    @property
    def sender_drops_acked(self) -> bool:
        return any(feed.receiver.sender_drops_acked for feed in self._feeds)

    def connect(self) -> Header:
        """The first sender may come at any time. The others then have `late_s`."""
        for feed in self._feeds:
            feed.connect()
        headers: dict[str, Header] = {}
        since = None
        while awaited := [feed for feed in self._feeds if feed.name not in headers]:
            self._pause()
            for feed in awaited:
                if feed.task.done():
                    headers[feed.name], since = feed.task.result(), since or time.monotonic()
                elif since and self._note_wait(feed, since):
                    headers[feed.name] = self._stand_in_for(feed)
        return join_headers({feed.name: headers[feed.name] for feed in self._feeds})

    def require_archivable(self, header: Header) -> None:
        for feed in self._feeds:
            feed.receiver.require_archivable(header.parts[feed.name])

    def expect(
        self,
        header: Header,
        have: DurableChunks,
        end: End | None = None,
        waiting: int = 0,
        *,
        is_strict: bool = True,
        stored_without: Mapping[int, list[str]] | None = None,
    ) -> None:
        """Say which stream is wanted, and start to read every sender's part of it."""
        self._stored_without = stored_without or {}
        self.require_archivable(header)
        self._header, self._have, self._n_samples = header, have, header.timebase.n_samples
        self._room = np.empty(header.max_chunk_bytes, np.uint8)
        for feed in self._feeds:
            feed.expect(header.parts[feed.name], have, end, waiting, is_strict)

    def chunks(self) -> Iterator[ChunkData]:
        """Lowest first. Its samples last until the next is asked for."""
        since = None
        while True:
            is_over = all(map(self._is_over, self._feeds))  # first, so that no chunk slips by
            self._raise_faults()
            held = reduce(or_, (feed.buffered for feed in self._feeds))
            if is_over and not held:
                break
            if chunk_data := next(filter(None, map(self._join, held)), None):
                yield chunk_data
                since = None
                continue
            since = (since or time.monotonic()) if held else None
            for feed in self._feeds:
                if since and held.first not in feed.buffered and not feed.task.done():
                    self._note_wait(feed, since)
            self._pause()
        self.end = self._joined_end()

    def ack(self, index: int) -> None:
        """Safe from any thread."""
        for feed in self._owners.pop(index):
            feed.receiver.ack(index)

    def finish(self, failure: str | None = None) -> None:
        whole = [feed for feed in self._feeds if feed.is_complete and not feed.is_given_up]
        for feed in whole:
            without = self._went_without[feed.name]
            feed.finish(failure or (f"{without} went without this sender" if without else None))
        for feed in whole:
            feed.task.result()
        self._error = GaveUpError("the run has ended without this sender: start both again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._error = error or self._error
        for feed in self._feeds:  # all at once, since each may take a moment
            feed.stop.trip(self._error or PeerError("the run has ended"))
        self._resources.close()

    def _join(self, index: int) -> ChunkData | None:
        excuses = {feed.name: feed.excuse(index) for feed in self._feeds}
        if not all(excuses[feed.name] or index in feed.buffered for feed in self._feeds):
            return None
        parts = {feed: chunk_data for feed in self._feeds if (chunk_data := feed.take(index))}
        header, n_samples = self._header, max(part.chunk.n_samples for part in parts.values())
        samples, absent = header.samples_in(self._room[: header.chunk_bytes(n_samples)]), {}
        for feed in self._feeds:
            part, rows = parts.get(feed), header.rows_of(feed.name)
            if part and part.chunk.n_samples == n_samples:
                samples[rows] = part.samples
                continue
            samples[rows] = 0  # its channels are masked
            absent[feed.name] = (
                "its stream ended within this chunk" if part else excuses[feed.name] or ""
            )
            self._went_without[feed.name] |= ChunkSet.of(index)
        if not set(absent) <= set(self._stored_without.get(index, absent)):
            self._leave_as_stored(index, list(parts))
            return None
        late = {name: round(s) for name, s in self._waited_s.items() if name not in absent}
        self._owners[index], self._waited_s = list(parts), {}
        self._begun |= ChunkSet.of(index)
        first = header.timebase.chunk(index).first_sample
        if header.timebase.is_live:
            self._n_samples = max(self._n_samples, first + n_samples)
        return ChunkData(ChunkMeta(index, first, n_samples, absent=absent, late_s=late), samples)

    def _leave_as_stored(self, index: int, feeds: list[SenderReader]) -> None:
        """Doing it again now would erase what an absent sender gave earlier."""
        if not self._is_leaving_some:
            log.warning("stored chunks stay as they are: to fill them in, start every sender")
        self._is_leaving_some = True
        self._begun |= ChunkSet.of(index)
        for feed in feeds:
            feed.pass_over(index)
            if not self._policy.is_watching:  # which would offer it again all day
                self._went_without[feed.name] |= ChunkSet.of(index)

    def _note_wait(self, feed: SenderReader, since: float) -> bool:
        """Whether it is now too late."""
        waited_s = time.monotonic() - since
        if waited_s > feed.hop.settings.dead_after_s:
            if feed.name not in self._waited_s:
                log.warning("the other senders are waiting for %s", feed.name)
            self._waited_s[feed.name] = waited_s
        if feed.late_s is not None and waited_s > feed.late_s and not feed.is_late:
            log.warning("the sender %s is over %g s late", feed.name, feed.late_s)
            feed.is_late = True
        return feed.is_late

    def _stand_in_for(self, feed: SenderReader) -> Header:
        if header := self._visible(feed.config):
            return header
        raise PeerError(
            f"the sender {feed.name} has not come on {feed.hop}, and no run can begin without "
            "knowing its channels: start it, raise processor.late_s, or remove it from senders"
        )

    def _does_good(self) -> bool:
        """A sender that is lost may come back for as long as any other is heard from."""
        return any(
            feed.buffered or (feed.receiver.is_receiving and not feed.is_late)
            for feed in self._feeds
        )

    def _is_over(self, feed: SenderReader) -> bool:
        is_left_behind = feed.is_late and not self._header.timebase.is_live
        return feed.task.done() or feed.is_given_up or is_left_behind

    def _raise_faults(self) -> None:
        """A sender that has been given up does not end the run."""
        for feed in self._feeds:
            error = feed.task.exception() if feed.task.done() else None
            if isinstance(error, StoppedError):
                self._pause()
            if error and not isinstance(error, PeerError):
                raise error

    def _joined_end(self) -> End:
        if not any(feed.is_complete for feed in self._feeds):
            raise PeerError(self._account(0))
        timebase, ends = self._header.timebase, [feed.end for feed in self._feeds]
        reasons = []
        if timebase.is_live:
            lengths = (self._n_samples, *(end.n_samples for end in ends if end))
            timebase = timebase.with_length(max(lengths))
            for feed, end in zip(self._feeds, ends, strict=True):
                if why := end.reason if end else feed.excuse(timebase.n_chunks):
                    reasons.append(f"the sender {feed.name}: {why}")
        by_cause: dict[str, ChunkSet] = defaultdict(ChunkSet)
        for index in ChunkSet.below(timebase.n_chunks) - self._begun - self._have():
            by_cause[self._account(index)] |= ChunkSet.of(index)
        gaps = [Gap(chunks.ranges(), why) for why, chunks in by_cause.items()]
        return End.of(timebase, gaps, "; ".join(reasons) or None)

    def _account(self, index: int) -> str:
        return "; ".join(f"the sender {feed.name}: {feed.excuse(index)}" for feed in self._feeds)

    def _pause(self) -> None:
        try:
            self._stop.wait(self._wakeup, seconds=LOOK_EVERY_S)
        except StoppedError as stopped:  # the ledger gives its words for every missing chunk
            lost = [
                f"the sender {f.name}: {why}"
                for f in self._feeds
                if (why := f.receiver.reconnect.outage)
            ]
            raise StoppedError(stopped.by, "; ".join(lost)) from None
        self._wakeup.clear()
