"""Begins or joins a run that several receivers share, and sees it to its end."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from msgspec import structs

from delta.analysis.resume import find_run_to_resume
from delta.analysis.shot_plan import plan_shot
from delta.config.settings import Config
from delta.errors import DeltaError, InputError, PeerError, SupersededError
from delta.model.messages import Header
from delta.processor import run_setup
from delta.processor.detector import Detector
from delta.processor.intake import open_input
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.multi_receiver.admission import OpenAttempt, await_attempt
from delta.processor.multi_receiver.participant import Participant
from delta.processor.multi_receiver.roster import Roster, Stage, late_s
from delta.processor.worker_pools import WorkerPools
from delta.runtime.progress import progress
from delta.runtime.stop import Stop
from delta.storage import Store
from delta.storage.record import Record, new_run_id
from delta.storage.withheld import asks_for_withheld
from delta.transport.helper_pool import HelperPool

log = logging.getLogger(__name__)

# If the first receiver does not begin the run, each further one tries this much later.
STAGGER_S = 2.0


def read_header(
    config: Config, workers: WorkerPools, stop: Stop, helper_pool: HelperPool | None = None
) -> Header:
    """Wait for the senders, and return the header of their stream without taking any chunk."""
    with open_input(config, workers, stop, helper_pool) as receiver:
        return run_setup.with_default_shot(receiver.connect(), config)


@dataclass
class SharedRun:
    """Works on a run beside the config's other receivers.

    Receiver 0 begins the run, and the lowest that is still there closes it. If one ends or falls
    silent, the others divide its chunks among them, and give back what is left if it returns.

    Attributes
    ----------
    helper_pool
        Under `--watch`, the idle helper processes.
    is_offered
        Under `--watch`, returns whether a sender still waits with this shot.
    """

    config: Config
    workers: WorkerPools
    store: Store
    detector: Detector
    stop: Stop
    helper_pool: HelperPool | None = None
    is_offered: Callable[[], bool] = lambda: False
    _has_met_sender: bool = False

    def take_part(self, header: Header, run_id: str | None) -> str:
        """Begin or join the run of a stream, and return its id once all have completed it."""
        if header.timebase.is_live:
            raise InputError("a live stream cannot be shared among receivers: remove that key")
        self._has_met_sender = not (run_id and self.store.has(run_id))
        number = self.config.receiver or 0
        limit_s = late_s(self.config) + STAGGER_S * number if number else 0.0
        attempt = self._await_attempt(header, run_id, limit_s)
        run_id = attempt.run_id if attempt else run_id or new_run_id(header.shot)
        while True:
            try:
                if attempt:
                    self._join(attempt)
                elif not (number and self._is_over(run_id)):
                    self._begin(header, run_id)
            except _BegunByAnotherError as error:
                attempt = self._await_attempt(header, run_id, STAGGER_S)
                if attempt is None:
                    raise error.cause from None
            except SupersededError:
                attempt = self._await_attempt(header, run_id, late_s(self.config))
                if attempt is None:
                    raise
            else:
                return run_id

    def _await_attempt(
        self, header: Header, run_id: str | None, limit_s: float
    ) -> OpenAttempt | None:
        def is_wanted() -> bool:
            return not (run_id and self._is_over(run_id))

        return await_attempt(self.config, self.store, header, run_id, limit_s, is_wanted, self.stop)

    def _is_over(self, run_id: str) -> bool:
        """Return whether a run is complete, and no sender waits to hear of that."""
        store = self.store
        is_complete = store.has(run_id) and store.state(run_id).status == "complete"
        if not is_complete or asks_for_withheld(self.config, store.entries(run_id)):
            return False
        return not self.is_offered()

    def _join(self, attempt: OpenAttempt) -> None:
        config, store, run_id = self.config, self.store, attempt.run_id
        record = structs.replace(store.record(run_id), run_id=run_id)
        earlier = attempt.presences.get(config.receiver or 0)
        has_crashed = earlier is not None and earlier.stage != "left"
        is_isolated = has_crashed or any(each.is_isolated for each in attempt.presences.values())
        job = Job.of(run_id, plan_shot(config, record.header), store, config, record)
        log.info("run %s: joining it as receiver %d", run_id, config.receiver)
        self._work(replace(job, is_isolated=is_isolated), record, attempt.state.attempt, "waiting")

    def _begin(self, header: Header, run_id: str) -> None:
        """Create the run or take it over, and then work on it."""
        config, store = self.config, self.store
        record = find_run_to_resume(store, run_id, config)
        if record is None:
            header = structs.replace(header, placement=header.placement | self.workers.cpu_sets)
        job = Job.of(
            run_id, plan_shot(config, record.header if record else header), store, config, record
        )
        try:
            if record is None:
                stage: Stage = "waiting"
                record, attempt = run_setup.create_run(job, config), 0
            elif (checked := run_setup.check_run(store, run_id, self.stop)).is_done(config):
                self._release_sender(record)
                self.detector.search(config, run_id)
                return
            else:
                stage = "repairing"
                record, attempt = run_setup.take_over_run(job, checked, self.stop)
                run_setup.warn_if_samples_differ(record, config)
        except InputError as error:
            raise _BegunByAnotherError(error) from None
        self._work(job, record, attempt, stage)

    def _work(self, job: Job, record: Record, attempt: int, stage: Stage) -> None:
        self.store.join(job.run_id, attempt, self.config.receiver or 0)
        state = structs.replace(self.store.state(job.run_id), attempt=attempt)
        with (
            closing(Stop(self.stop)) as stop,
            progress("stored") as report,
            Roster(job, self.config, state, stage, stop) as roster,
        ):
            part = Participant(
                self.config,
                self.workers,
                self.helper_pool,
                job,
                record,
                roster,
                report,
                stop,
                self._has_met_sender,
            )
            try:
                if stage == "repairing":
                    part.repair()
                is_ours_to_close = part.store_shares()
            except SupersededError:
                raise
            except DeltaError as error:
                part.leave(error)
                raise
            if is_ours_to_close:
                with self.detector.searching_after(self.config, job.run_id):
                    ledger_writer = part.close_run()
                    self._release_sender(record, ledger_writer)
                    ledger_writer.require_completeness()
            elif roster.state.status != "complete":
                raise PeerError(f"run {job.run_id} is not complete: {roster.state.reason}")
            else:
                log.info("run %s is complete", job.run_id)

    def _release_sender(self, record: Record, ledger_writer: LedgerWriter | None = None) -> None:
        with open_input(self.config, self.workers, self.stop, self.helper_pool) as receiver:
            if ledger_writer:
                run_setup.release_sender(
                    record, receiver, ledger_writer.failure, lacking=ledger_writer.missing
                )
            else:
                run_setup.release_sender(record, receiver)


class _BegunByAnotherError(Exception):
    """A run cannot be begun, perhaps because another receiver has just done so."""

    def __init__(self, cause: InputError) -> None:
        super().__init__(cause)
        self.cause = cause
