"""Receives from several senders at once, and joins their chunks of the same number into one."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Self

from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import PeerError, StoppedError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta, End, Gap, Header, SenderSamples
from delta.processor.multi_sender.sender_reader import LEFT_OUT, SenderReader
from delta.runtime.buffers import new_bytes
from delta.runtime.stop import Stop, WakeEvent
from delta.sources.joined_header import join_headers
from delta.transport.accounting import DurableChunks, Sharing
from delta.transport.outages import GaveUpError
from delta.transport.receiver import DEFAULT_POLICY, ReceiverPolicy

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.1


class Joiner:
    """A receiver whose chunks have the channels of all senders. It is a `ChunkReceiver`.

    A sender that is late or lost does not hold up the run: its channels are zero in the joined
    chunk, which names it as absent.
    """

    sender_keeps_unacked = True

    def __init__(
        self,
        config: Config,
        stop: Stop,
        window: int,
        local_header: Callable[[Config], Header | None],
        policy: ReceiverPolicy = DEFAULT_POLICY,
    ) -> None:
        """Open a receiver for each sender.

        `local_header` returns a sender's header from its source, if this machine can read that.
        """
        self._stop = stop
        self._local_header = local_header
        self._wakeup = WakeEvent()
        self._allocate = policy.allocate
        self._policy = replace(policy, keep_waiting=self._is_any_sender_active, allocate=new_bytes)
        self.end: End | None = None
        self._has_warned_of_skipping = False
        self._error: BaseException | None = None
        # These are the readers that gave a part of each chunk that is not yet acked.
        self._contributors: dict[int, list[SenderReader]] = {}
        self._handled = NO_CHUNKS
        self._chunks_without: dict[str, ChunkSet] = defaultdict(ChunkSet)
        # This is how long the next chunk has waited for each slow sender.
        self._waited_s: dict[str, float] = {}
        self._readers: list[SenderReader] = []
        with ExitStack() as self._resources:
            self._resources.callback(self._wakeup.close)
            for sender_config in sender_configs(config):
                reader = SenderReader(sender_config, stop, window, self._wakeup, self._policy)
                self._readers.append(reader)
                self._resources.callback(self._close_reader, reader)
            for reader in self._readers:
                reader.task.result()
            self._resources = self._resources.pop_all()

    @property
    def sender_drops_acked(self) -> bool:
        """Whether any sender can never give an acked chunk of a live stream again."""
        return any(reader.receiver.sender_drops_acked for reader in self._readers)

    def connect(self) -> Header:
        """Wait for the senders, and return their joined header.

        The first sender may come at any time. The others then have `processor.late_s`.
        """
        for reader in self._readers:
            reader.connect()
        headers: dict[str, Header] = {}
        waiting_since = None
        while awaited := [reader for reader in self._readers if reader.name not in headers]:
            self._pause()
            for reader in awaited:
                if reader.task.done():
                    headers[reader.name] = reader.task.result()
                    waiting_since = waiting_since or time.monotonic()
                elif waiting_since and self._check_lateness(reader, waiting_since):
                    headers[reader.name] = self._substitute_header(reader)
        return join_headers({reader.name: headers[reader.name] for reader in self._readers})

    def require_archivable(self, header: Header) -> None:
        """Raise InputError if any sender's archive already holds another stream."""
        for reader in self._readers:
            reader.receiver.require_archivable(header.parts[reader.name])

    def expect(
        self,
        header: Header,
        have: DurableChunks,
        end: End | None = None,
        waiting: int = 0,
        *,
        is_strict: bool = True,
        stored_without: Mapping[int, list[str]] | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        """Say which stream is wanted, and start to read every sender's part of it."""
        self._stored_without = stored_without or {}
        self.require_archivable(header)
        self._header = header
        self._have = have
        self._n_samples = header.timebase.n_samples
        for reader in self._readers:
            reader.expect(header.parts[reader.name], have, end, waiting, is_strict, sharing)

    def chunks(self) -> Iterator[ChunkData]:
        """Yield each missing chunk once, the lowest first."""
        waiting_since = None
        while True:
            # This is checked before the buffers, so that no chunk is missed.
            have_all_ended = all(map(self._has_ended, self._readers))
            self._raise_errors()
            buffered = reduce(or_, (reader.buffered for reader in self._readers))
            if have_all_ended and not buffered:
                break
            if chunk_data := next(filter(None, map(self._join, buffered)), None):
                yield chunk_data
                waiting_since = None
                continue
            waiting_since = (waiting_since or time.monotonic()) if buffered else None
            for reader in self._readers:
                if (
                    waiting_since
                    and buffered.first not in reader.buffered
                    and not reader.task.done()
                ):
                    self._check_lateness(reader, waiting_since)
            self._pause()
        self.end = self._joined_end()

    def ack(self, index: int) -> None:
        """Acknowledge a chunk to each sender that gave a part of it. Any thread may call this."""
        for reader in self._contributors.pop(index):
            reader.receiver.ack(index)

    def with_causes(self, index: int, reason: str) -> str:
        """Return a chunk's reason, with each sender's cause for leaving it out if that has come."""
        for reader in self._readers:
            if cause := reader.gap_reason(index):
                prefix = f"the sender {reader.name}: "
                reason = reason.replace(prefix + LEFT_OUT, prefix + cause)
        return reason

    def finish(self, failure: str | None = None) -> None:
        """Let the senders leave, and tell each of any chunks that were stored without it."""
        complete = [
            reader for reader in self._readers if reader.is_complete and not reader.is_given_up
        ]
        for reader in complete:
            without = self._chunks_without[reader.name]
            reader.finish(failure or (f"{without} went without this sender" if without else None))
        for reader in complete:
            reader.task.result()
        self._error = GaveUpError("the run has ended without this sender: start both again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._error = error or self._error
        # All are stopped first, because each may take a moment to close.
        for reader in self._readers:
            reader.stop.trip(self._error or PeerError("the run has ended"))
        self._resources.close()

    def _close_reader(self, reader: SenderReader) -> None:
        reader.close(self._error)

    def _join(self, index: int) -> ChunkData | None:
        """Return the joined chunk, or None if a part is still awaited or the chunk is skipped."""
        reasons = {reader.name: reader.absence_reason(index) for reader in self._readers}
        if not all(reasons[reader.name] or index in reader.buffered for reader in self._readers):
            return None
        parts = {
            reader: chunk_data for reader in self._readers if (chunk_data := reader.take(index))
        }
        header = self._header
        n_samples = max(part.chunk.n_samples for part in parts.values())
        samples = header.samples_in(self._allocate(header.chunk_bytes(n_samples)))
        absent = {}
        for reader in self._readers:
            part = parts.get(reader)
            rows = header.rows_of(reader.name)
            if part and part.chunk.n_samples == n_samples:
                samples[rows] = part.samples
                continue
            samples[rows] = 0  # The analysis masks an absent sender's channels.
            if part:  # The run still keeps these samples, since the sender is told they are stored.
                samples[rows, : part.chunk.n_samples] = part.samples
            absent[reader.name] = (
                "its stream ended within this chunk" if part else reasons[reader.name] or ""
            )
            self._chunks_without[reader.name] |= ChunkSet.of(index)
        if not set(absent) <= set(self._stored_without.get(index, absent)):
            self._keep_stored_version(index, list(parts))
            return None
        late = {name: round(s) for name, s in self._waited_s.items() if name not in absent}
        self._contributors[index] = list(parts)
        self._waited_s = {}
        self._handled |= ChunkSet.of(index)
        first = header.timebase.chunk(index).first_sample
        if header.timebase.is_live:
            self._n_samples = max(self._n_samples, first + n_samples)
        senders = {
            reader.name: SenderSamples(part.chunk.n_samples, part.chunk.checksum)
            for reader, part in parts.items()
        }
        chunk = ChunkMeta(index, first, n_samples, absent=absent, late_s=late, senders=senders)
        return ChunkData(chunk, samples)

    def _keep_stored_version(self, index: int, readers: list[SenderReader]) -> None:
        """Skip a chunk, because storing it again would erase what an absent sender gave earlier."""
        if not self._has_warned_of_skipping:
            log.warning("stored chunks stay as they are: to fill them in, start every sender")
        self._has_warned_of_skipping = True
        self._handled |= ChunkSet.of(index)
        for reader in readers:
            reader.skip(index)
            # Under `--watch`, a sender that hears of a failure would offer the shot for ever.
            if not self._policy.is_watching:
                self._chunks_without[reader.name] |= ChunkSet.of(index)

    def _check_lateness(self, reader: SenderReader, waiting_since: float) -> bool:
        """Record how long the others have waited for a sender, and return whether it is late."""
        waited_s = time.monotonic() - waiting_since
        if waited_s > reader.hop.settings.dead_after_s:
            if reader.name not in self._waited_s:
                log.warning("the other senders are waiting for %s", reader.name)
            self._waited_s[reader.name] = waited_s
        if reader.late_s is not None and waited_s > reader.late_s and not reader.is_late:
            log.warning("the sender %s is over %g s late", reader.name, reader.late_s)
            reader.is_late = True
        return reader.is_late

    def _substitute_header(self, reader: SenderReader) -> Header:
        """Read an absent sender's header from its source file, or raise PeerError."""
        if header := self._local_header(reader.config):
            return header
        raise PeerError(
            f"the sender {reader.name} has not come on {reader.hop}, and no run can begin without "
            "knowing its channels: start it, raise processor.late_s, or remove it from senders"
        )

    def _is_any_sender_active(self) -> bool:
        """Return whether any sender still delivers. For that long, a lost one may come back."""
        return any(
            reader.buffered or (reader.receiver.is_receiving and not reader.is_late)
            for reader in self._readers
        )

    def _has_ended(self, reader: SenderReader) -> bool:
        """Return whether no more chunks are to be awaited from a sender."""
        is_left_behind = reader.is_late and not self._header.timebase.is_live
        return reader.task.done() or reader.is_given_up or is_left_behind

    def _raise_errors(self) -> None:
        """Raise any reader's error, except that its sender was lost, which does not end the run."""
        for reader in self._readers:
            error = reader.task.exception() if reader.task.done() else None
            if isinstance(error, StoppedError):
                self._pause()
            if error and not isinstance(error, PeerError):
                raise error

    def _joined_end(self) -> End:
        """Return the joined stream's end, with a gap for the chunks that no sender gave."""
        if not any(reader.is_complete for reader in self._readers):
            raise PeerError(self._describe_absence(0))
        timebase = self._header.timebase
        ends = [reader.end for reader in self._readers]
        reasons = []
        if timebase.is_live:
            lengths = (self._n_samples, *(end.n_samples for end in ends if end))
            timebase = timebase.with_length(max(lengths))
            for reader, end in zip(self._readers, ends, strict=True):
                if reason := end.reason if end else reader.absence_reason(timebase.n_chunks):
                    reasons.append(f"the sender {reader.name}: {reason}")
        by_cause: dict[str, ChunkSet] = defaultdict(ChunkSet)
        for index in ChunkSet.below(timebase.n_chunks) - self._handled - self._have():
            by_cause[self._describe_absence(index)] |= ChunkSet.of(index)
        gaps = [Gap(chunks.ranges(), reason) for reason, chunks in by_cause.items()]
        return End.of(timebase, gaps, "; ".join(reasons) or None)

    def _describe_absence(self, index: int) -> str:
        """Return each sender's reason for not giving a chunk, as one text."""
        return "; ".join(
            f"the sender {reader.name}: {reader.absence_reason(index)}" for reader in self._readers
        )

    def _pause(self) -> None:
        """Wait a moment for a chunk. If the role is stopped, name the lost senders in the error."""
        try:
            self._stop.wait(self._wakeup, seconds=POLL_INTERVAL_S)
        except StoppedError as stopped:
            # The ledger gives this error's text as the reason for every missing chunk.
            lost = [
                f"the sender {reader.name}: {reason}"
                for reader in self._readers
                if (reason := reader.receiver.reconnect.outage)
            ]
            raise StoppedError(stopped.by, "; ".join(lost)) from None
        self._wakeup.clear()
