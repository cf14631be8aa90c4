"""Lets the receivers of a run hear of each other, through a small document each in the store.

Compute nodes may not be able to reach each other, but all can reach the store.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from delta.analysis.resume import SILENT_FOR_S
from delta.config.hops import hops
from delta.config.settings import Config
from delta.errors import StoreError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.processor.heartbeat import send_heartbeats
from delta.processor.job import Job
from delta.runtime.machine import Process
from delta.runtime.stop import Stop
from delta.storage import Store
from delta.storage.documents import decode_document, encode_document
from delta.storage.ledger import FINAL_FATES, Entry, is_withheld
from delta.storage.record import HEARTBEAT_EVERY_S, State

BEAT_EVERY_S = 1.0
MIN_SILENCE_S = 5.0
DEFAULT_LATE_S = 30.0

# "repairing" and "closing" need the whole run, so no other receiver works meanwhile.
Stage = Literal["repairing", "waiting", "working", "finished", "closing", "left"]


class Presence(Struct, frozen=True):
    """What a receiver last said of itself.

    Attributes
    ----------
    attempt, n_receivers
        The attempt at the run that it takes part in, and how many share that.
    process, updated
        The process that wrote this, and when, in Unix time.
    is_isolated
        Whether its tasks run in child processes.
    stage, absent
        What it is doing, and which receivers' chunks it has taken a part of for that.
    """

    attempt: int
    n_receivers: int
    process: Process
    updated: float
    is_isolated: bool
    stage: Stage
    absent: frozenset[int] = frozenset()

    @property
    def is_gone(self) -> bool:
        """Whether the receiver has certainly ended."""
        return self.stage == "left" or self.process.is_known_dead

    @property
    def seems_alive(self) -> bool:
        """Whether the receiver has written lately, if its clock and ours roughly agree."""
        return not self.is_gone and time.time() - self.updated < SILENT_FOR_S


def read_presences(
    store: Store, run_id: str, attempt: int, n_receivers: int
) -> dict[int, Presence]:
    """Return what each receiver of one attempt has last said, by its number."""
    presences = {}
    for number in range(n_receivers):
        # One that cannot be read is replaced at the next heartbeat.
        with suppress(msgspec.DecodeError):
            content = store.get_document(run_id, _document_name(number)) or b""
            presence = decode_document(content, Presence, is_checked=True)
            if (presence.attempt, presence.n_receivers) == (attempt, n_receivers):
                presences[number] = presence
    return presences


def late_s(config: Config) -> float:
    """Return how long a receiver that has not come at all is awaited."""
    return DEFAULT_LATE_S if config.processor.late_s is None else config.processor.late_s


def silence_s(config: Config) -> float:
    """Return how long a receiver may be silent before it counts as dead."""
    return max(hops(config)[-1].settings.dead_after_s, MIN_SILENCE_S)


class Roster:
    """One receiver's knowledge of the others. Entering it starts a thread that keeps it fresh.

    The lowest of the receivers that are there also renews the run's state.

    Attributes
    ----------
    state
        The run's state.
    absent
        The receivers that have ended, are silent or are too late. Each may yet come back.
    present
        What the others that are there have last said.
    settled
        The chunks that were stored or skipped when another receiver last finished.
    on_change
        It is called, on any thread, when `absent` has changed or the run has been closed.
    """

    def __init__(self, job: Job, config: Config, state: State, stage: Stage, stop: Stop) -> None:
        self._store = job.store
        self._run_id = job.run_id
        self._stop = stop
        self._late_s = late_s(config)
        self._silence_s = silence_s(config)
        self.number = config.receiver or 0
        self.state = state
        self.absent: frozenset[int] = frozenset()
        self.present: dict[int, Presence] = {}
        self.settled = NO_CHUNKS
        self.on_change: Callable[[], None] = lambda: None
        self._own = Presence(
            state.attempt, config.receivers, Process.this(), 0.0, job.is_isolated, stage
        )
        # This has each receiver's latest time of writing, and when that was first seen here.
        self._heard = dict.fromkeys(range(config.receivers), (0.0, time.monotonic()))
        self._lock = threading.RLock()
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._send_heartbeats, name="roster")

    def __enter__(self) -> Self:
        self.announce(self._own.stage)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()
        with suppress(StoreError):  # Then the others notice the silence.
            self.announce("left")
            if self.is_closed:  # A finished run is like any other.
                for number in (self.number, *self.absent):
                    self._store.put_document(self._run_id, _document_name(number), None)

    @property
    def is_closed(self) -> bool:
        """Whether the run has its final status."""
        return self.state.status != "running"

    @property
    def is_first(self) -> bool:
        """Whether no receiver with a lower number is there."""
        return self.number < min(self.present, default=self.number + 1)

    @property
    def is_held(self) -> bool:
        """Whether another receiver needs the whole run to itself."""
        return any(other.stage in ("repairing", "closing") for other in self.present.values())

    def may_begin(self, absent: frozenset[int]) -> bool:
        """Return whether no other receiver works on shares that were divided differently."""
        working = (other for other in self.present.values() if other.stage == "working")
        return not self.is_held and all(other.absent == absent for other in working)

    def have_all_finished(self, absent: frozenset[int]) -> bool:
        """Return whether every other receiver, except these, has finished its share."""
        finished = [o for o in self.present.values() if (o.stage, o.absent) == ("finished", absent)]
        return len(finished) + len(absent) + 1 == self._own.n_receivers

    def announce(self, stage: Stage, absent: frozenset[int] = frozenset()) -> None:
        """Tell the others what this receiver is doing, and then read what they are doing."""
        with self._lock:
            self._read_state()  # A later attempt's documents must not be overwritten.
            self._own = replace(self._own, updated=time.time(), stage=stage, absent=absent)
            name = _document_name(self.number)
            self._store.put_document(self._run_id, name, encode_document(self._own))
            self.refresh()

    def refresh(self) -> None:
        """Read the others' documents and the run's state, or raise SupersededError."""
        with self._lock:
            own = self._own
            presences = read_presences(self._store, self._run_id, own.attempt, own.n_receivers)
            self._read_state()  # This comes second, since a closed run's documents are removed.
            others = set(self._heard) - {self.number}
            absent = frozenset(n for n in others if self._is_absent(n, presences.get(n)))
            present = {n: presences[n] for n in others - absent if n in presences}
            if _finished(present) - _finished(self.present):
                entries = self._store.entries(self._run_id)
                self.settled = ChunkSet.of(*(entry.chunk for entry in entries if _is_final(entry)))
            self.present = present
            has_changed, self.absent = absent != self.absent, absent
            if has_changed or self.is_closed:
                self.on_change()

    def _read_state(self) -> None:
        state = self._store.state(self._run_id)
        if state.attempt > self._own.attempt:
            raise self._store.superseded_error(self._run_id)
        if not state.is_lost:
            self.state = state

    def _is_absent(self, number: int, presence: Presence | None) -> bool:
        now = time.monotonic()
        if presence and presence.updated != self._heard[number][0]:
            self._heard[number] = presence.updated, now
        # The silence is timed by our clock, because the other machine's clock may differ.
        silent_s = now - self._heard[number][1]
        if presence is None:
            return silent_s > self._late_s
        return presence.is_gone or silent_s > self._silence_s

    def _send_heartbeats(self) -> None:
        def write() -> None:
            with self._lock:
                self.announce(self._own.stage, self._own.absent)
                self._renew_state()

        send_heartbeats(write, BEAT_EVERY_S, self._is_over, self._stop)

    def _renew_state(self) -> None:
        stages = {self._own.stage, *(other.stage for other in self.present.values())}
        if self.is_closed or "closing" in stages or self._own.stage == "left" or not self.is_first:
            return
        now = time.time()
        if (
            self.state.processor != self._own.process
            or now - self.state.updated > HEARTBEAT_EVERY_S
        ):
            state = replace(self.state, updated=now, processor=self._own.process)
            self._store.put_state(self._run_id, state)


def _is_final(entry: Entry) -> bool:
    return entry.fate in FINAL_FATES and not (entry.absent_senders or is_withheld(entry))


def _finished(presences: dict[int, Presence]) -> set[int]:
    return {number for number, each in presences.items() if each.stage == "finished"}


def _document_name(number: int) -> str:
    return f"receiver.{number}"
