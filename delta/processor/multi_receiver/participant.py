"""One receiver's work in an attempt at a shared run: its share, and closing the run."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field

from delta.config.settings import Config
from delta.errors import DeltaError, StoreError
from delta.model.chunkset import ChunkSet
from delta.processor.intake import open_input, pipeline_factory, receive
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.multi_receiver.admission import POLL_INTERVAL_S
from delta.processor.multi_receiver.roster import Roster
from delta.processor.multi_receiver.shares import share_of
from delta.processor.repair import Rebuilder
from delta.processor.worker_pools import WorkerPools
from delta.runtime.progress import ProgressCallback
from delta.runtime.stop import Stop
from delta.storage.record import Record
from delta.transport.accounting import Sharing
from delta.transport.helper_pool import HelperPool
from delta.transport.outages import ReopenError

log = logging.getLogger(__name__)


@dataclass
class Participant:
    """Stores this receiver's share, anew whenever another receiver has gone or come back.

    Attributes
    ----------
    has_met_sender
        Whether the sender is known to have started, so that the wait for it is bounded.
    """

    config: Config
    workers: WorkerPools
    helper_pool: HelperPool | None
    job: Job
    record: Record
    roster: Roster
    report: ProgressCallback
    stop: Stop
    has_met_sender: bool
    _started: float = field(default_factory=time.monotonic)
    _has_worked: bool = False

    def repair(self) -> None:
        """Rebuild what the kept samples allow, while the other receivers wait."""
        self._rebuilder(self._new_ledger_writer()).rebuild(may_gaps_fill=True)

    def store_shares(self) -> bool:
        """Work until all receivers have finished. Return whether this one is to close the run."""
        roster = self.roster
        known_absent: frozenset[int] = frozenset()
        while True:
            roster.announce("waiting")
            self._wait_until(lambda: roster.may_begin(roster.absent))
            if roster.is_closed:
                return False
            absent = roster.absent
            _log_changes(self.job.run_id, known_absent, absent)
            known_absent = absent
            with suppress(ReopenError):
                self._store_share(absent)
                roster.announce("finished", absent)
                if self._await_others(absent):
                    return True

    def close_run(self) -> LedgerWriter:
        """Finish the chunks that need several shares, and give the run its final status."""
        with self._closing() as ledger_writer:
            rebuilder = self._rebuilder(ledger_writer)
            ledger_writer.settle_tried()
            if ledger_writer.unsettled:  # These may have lacked only a neighbour for their margins.
                rebuilder.rebuild(may_gaps_fill=False)
            rebuilder.refilter()
        return ledger_writer

    def leave(self, error: DeltaError) -> None:
        """Leave the share to the others. The last to leave gives the run its final status."""
        with suppress(StoreError):  # The error that ends this receiver says more.
            self.roster.announce("left")
            if self.roster.present:
                log.info("run %s goes on without this receiver", self.job.run_id)
            elif not self.roster.is_closed:
                with self._closing():
                    raise error

    def _store_share(self, absent: frozenset[int]) -> None:
        """Receive and store the share. Raise ReopenError if the shares change meanwhile."""
        roster, job = self.roster, self.job
        with closing(Stop(self.stop)) as stop:
            roster.on_change = lambda: stop.trip(ReopenError("the receivers' shares have changed"))
            roster.announce("working", absent)
            if roster.absent != absent or not roster.may_begin(absent):
                raise ReopenError
            n_chunks = self.record.n_chunks
            reach = self.record.header.timebase.reach(job.shot.margin)
            share = share_of(roster.number, self.config.receivers, absent, n_chunks, reach)
            left_out = ChunkSet.below(n_chunks) - share

            def report(*_: int) -> None:
                self.report(len(ledger_writer.settled & share), len(share))

            ledger_writer = self._new_ledger_writer(report)
            if self._has_worked:
                ledger_writer.settle_tried()
            self._has_worked = True
            if not share - ledger_writer.not_needed:
                return
            unsettled = left_out - ledger_writer.not_needed
            sharing = Sharing(lambda: unsettled - roster.settled, reach)
            new_pipeline = pipeline_factory(job, self.config, self.workers, stop)
            n_before = len(ledger_writer.settled)
            with open_input(
                self.config,
                self.workers,
                stop,
                self.helper_pool,
                has_met_sender=self.has_met_sender,
            ) as receiver:
                try:
                    receive(
                        job,
                        receiver,
                        ledger_writer,
                        new_pipeline,
                        left_out=left_out,
                        sharing=sharing,
                    )
                finally:
                    self.has_met_sender |= len(ledger_writer.settled) > n_before
                receiver.finish(ledger_writer.failure)
        ledger_writer.log_bad_channels()
        log.info("run %s: receiver %d has finished its share", job.run_id, roster.number)

    def _await_others(self, absent: frozenset[int]) -> bool:
        """Wait for the other shares. Return whether this receiver is then to close the run."""
        roster = self.roster

        def is_ours_to_close() -> bool:
            return roster.is_first and roster.have_all_finished(absent) and not roster.is_closed

        self._wait_until(lambda: roster.absent != absent or is_ours_to_close())
        return roster.absent == absent and is_ours_to_close()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition, or until the run is closed and its sender has been told."""
        roster = self.roster
        while roster.is_held if roster.is_closed else not condition():
            self.stop.wait(seconds=POLL_INTERVAL_S)
            roster.refresh()

    def _closing(self) -> LedgerWriter:
        """Return a writer of the whole ledger, which stores the final status when it is left."""
        self.roster.announce("closing")
        self.job.store.merge_ledgers(self.job.run_id)
        ledger_writer = self._new_ledger_writer()
        ledger_writer.started = self._started
        return ledger_writer

    def _new_ledger_writer(self, report: ProgressCallback = lambda *_: None) -> LedgerWriter:
        return LedgerWriter(self.job, self.record, self.roster.state.attempt, report, self.stop)

    def _rebuilder(self, ledger_writer: LedgerWriter) -> Rebuilder:
        new_pipeline = pipeline_factory(self.job, self.config, self.workers, self.stop)
        return Rebuilder(self.job, ledger_writer, new_pipeline, False, self.stop)


def _log_changes(run_id: str, before: frozenset[int], now: frozenset[int]) -> None:
    for number in sorted(now - before):
        log.warning("run %s: receiver %d is absent, so its share is taken over", run_id, number)
    for number in sorted(before - now):
        log.info("run %s: receiver %d has come, and takes its share", run_id, number)
