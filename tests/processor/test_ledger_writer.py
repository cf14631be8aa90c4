"""The ledger's writer alone, on a local store: entries go in, and a ledger and a status result."""

import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from msgspec.structs import replace

from delta.analysis.shot_plan import plan_shot
from delta.errors import DeltaError, InputError, LinkError, PeerError, StoppedError, StoreError
from delta.model.channels import Channels
from delta.model.chunkset import ChunkSet
from delta.model.messages import ChunkMeta, End, Gap, Header
from delta.model.timebase import Span, Timebase
from delta.processor import ledger_writer
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter, SupersededError
from delta.processor.run_record import new_record
from delta.storage.ledger import Entry
from delta.storage.local.store import LocalStore
from delta.storage.record import State
from tests.support.processes import wait_for
from tests.support.records import load

SIZE = 100
RECORDED = Timebase(1e3, SIZE, [Span(0, 4 * SIZE, 0.0)])
LIVE = Timebase.live(1e3, SIZE, 0.0)


class StoredRun:
    """A run of two channels that has begun in a store, and keeps no arrays."""

    def __init__(self, folder, stop, timebase):
        config = load(folder, source={"kind": "array", "path": "absent.npz"}, stft={"nfft": 16})
        channels = Channels.in_a_line(["a", "b"])
        header = Header(shot=None, source="", channels=channels, timebase=timebase, dtype="<f4")
        self.store = LocalStore(str(folder / "runs"), keeps_arrays=False)
        self.job = Job("run", plan_shot(config, header), self.store, 1)
        self.stop = stop
        self.progress = []
        self.store.require_writable()
        record = new_record(self.job, config)
        # An entry may name only the senders that its run has.
        joined = replace(header, parts=dict.fromkeys(["GR", "b"], header))
        self.store.create(replace(record, header=joined), State.now("running"))

    def writer(self):
        """Return a writer for the run's latest attempt."""
        attempt = self.store.state("run").attempt
        record = self.store.record("run")
        return LedgerWriter(
            self.job, record, attempt, lambda *counts: self.progress.append(counts), self.stop
        )

    def resume(self):
        """Begin another attempt, and return its writer."""
        attempt = self.store.state("run").attempt + 1
        assert self.store.take_over("run", State.now("running", None, attempt))
        return self.writer()

    @property
    def ledger(self):
        return {entry.chunk: entry for entry in self.store.entries("run")}

    @property
    def status(self):
        state = self.store.state("run")
        return state.status, state.reason


@pytest.fixture
def run(tmp_path, stop):
    return StoredRun(tmp_path, stop, RECORDED)


@pytest.fixture
def live_run(tmp_path, stop):
    return StoredRun(tmp_path, stop, LIVE)


def add_stored(writer, *chunks, **fields):
    for chunk in chunks:
        writer.add_entry(Entry(chunk, "stored", **fields), settles=True)


def failed(chunk, *analyses, **fields):
    return Entry(chunk, "failed", "a bug", list(analyses), **fields)


def test_a_run_with_every_chunk_stored_or_skipped_is_complete(run):
    with run.writer() as writer:
        add_stored(writer, 2)
        assert list(run.ledger) == [2]
        assert run.status == ("running", None)
        add_stored(writer, 0, 1)
        writer.add_entry(Entry(3, "skipped", "too short"), settles=True)
        writer.note_end(End.of(RECORDED, []))
    writer.require_completeness()
    assert run.status == ("complete", None)
    assert run.progress == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert writer.settled == ChunkSet.below(4)


def test_entries_from_many_threads_are_all_kept(live_run):
    with live_run.writer() as writer, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda chunk: add_stored(writer, chunk), range(24)))
    assert sorted(live_run.ledger) == list(range(24))
    assert [n_settled for n_settled, _ in live_run.progress] == list(range(1, 25))


def test_failed_chunks_fail_the_run_and_the_first_is_named(run):
    with run.writer() as writer:
        add_stored(writer, 0, 2)
        writer.add_entry(failed(3, "coherence"), settles=False)
        writer.add_entry(failed(1, "coherence"), settles=True)
    message = "2 of 4 chunks failed; chunk 1: a bug"
    assert run.status == ("failed", message)
    assert writer.settled == ChunkSet.of(0, 1, 2)
    with pytest.raises(DeltaError, match=message):
        writer.require_completeness()


@pytest.mark.parametrize(
    ("error", "n_stored", "status"),
    [
        (StoppedError(signal.SIGTERM), 3, "incomplete"),
        (LinkError("cut"), 3, "incomplete"),
        (InputError("refused"), 0, "incomplete"),
        (LinkError("cut"), 4, "complete"),
        (StoreError("full"), 3, "failed"),
        (ZeroDivisionError("a bug"), 4, "failed"),
    ],
)
def test_the_status_after_an_error(run, caplog, error, n_stored, status):
    caplog.set_level(logging.INFO, ledger_writer.log.name)

    def write_until_the_error():
        with run.writer() as writer:
            add_stored(writer, *range(n_stored))
            raise error

    with pytest.raises(type(error)):
        write_until_the_error()
    stored_status, reason = run.status
    assert stored_status == status
    assert reason is None if status == "complete" else str(error) in reason
    assert ("--run-id run" in caplog.text) == (status != "complete")


def test_only_chunks_that_never_came_are_entered_as_missing(run):
    with run.writer() as writer:
        add_stored(writer, 0, 1)
        writer.note_end(End.of(RECORDED, [Gap([(1, 9)], "unreadable")]))
    fates = [(entry.fate, entry.reason) for _, entry in sorted(run.ledger.items())]
    assert fates == [("stored", None)] * 2 + [("missing", "unreadable")] * 2
    assert run.status[0] == "incomplete"
    with pytest.raises(PeerError, match="did not come: unreadable"):
        writer.require_completeness()


def test_a_gap_does_not_replace_the_entry_of_a_failed_chunk(run):
    with run.writer() as writer:
        writer.add_entry(failed(1, "coherence"), settles=False)
        writer.note_end(End.of(RECORDED, [Gap([(1, 1)], "unreadable")]))
    assert run.ledger[1].fate == "failed"


def test_a_resume_asks_again_for_failed_and_missing_chunks(run):
    with run.writer() as writer:
        add_stored(writer, 0)
        writer.add_entry(Entry(1, "skipped", "quiet"), settles=True)
        writer.add_entry(failed(2, "coherence"), settles=True)
        writer.note_end(End.of(RECORDED, [Gap([(3, 3)], "unreadable")]))
    with run.resume() as writer:
        assert writer.settled == ChunkSet.of(0, 1)
        add_stored(writer, 2, 3)
    assert run.status == ("complete", None)


@pytest.mark.parametrize(
    ("second_failures", "fate", "still_failed"),
    [(["b", "c"], "failed", ["b"]), (["c"], "stored", [])],
)
def test_what_either_attempt_stored_counts_as_stored(run, second_failures, fate, still_failed):
    bad_channels = {"a": ["constant"]}
    with run.writer() as writer:
        entry = failed(0, "a", "b", bad_channels=bad_channels, skipped_analyses=["d"])
        writer.add_entry(entry, settles=True)
    with run.resume() as writer:
        writer.add_entry(failed(0, *second_failures), settles=True)
    entry = run.ledger[0]
    assert (entry.fate, entry.failed_analyses) == (fate, still_failed)
    assert (entry.bad_channels, entry.skipped_analyses) == (bad_channels, ["d"])
    assert (writer.failure is None) == (fate == "stored")


def test_the_cause_of_a_senders_absence_is_entered_once_it_is_known(run):
    with run.writer() as writer:
        add_stored(writer, 0, 1, reason="the sender GR was 2 s late")
        add_stored(writer, 2, 3, absent_senders=["GR"], reason="left out")
        writer.amend_absences(lambda chunk, reason: reason if chunk == 2 else "corrupt")
    reasons = [entry.reason for entry in run.store.entries("run")]
    assert reasons == [*["the sender GR was 2 s late"] * 2, "left out", "corrupt"]
    assert run.status == ("incomplete", "chunks 2-3 went without the sender GR")


def test_a_chunk_without_one_sender_is_incomplete_until_a_resume_gets_it_whole(run):
    with run.writer() as writer:
        add_stored(writer, 0, 1, 2)
        add_stored(writer, 3, absent_senders=["GR"])
    assert run.status == ("incomplete", f"{ChunkSet.of(3)} went without the sender GR")
    with run.resume() as writer:
        assert writer.settled == ChunkSet.below(3)
        assert writer.absent_senders == {3: ["GR"]}
        add_stored(writer, 3)
    assert run.status == ("complete", None)


def test_a_live_chunk_without_one_sender_is_not_asked_for_again(live_run):
    with live_run.writer() as writer:
        add_stored(writer, 0, absent_senders=["GR"])
    assert live_run.resume().settled == ChunkSet.of(0)


def test_a_live_run_gets_its_length_from_a_short_chunk_and_then_its_end(live_run):
    with live_run.writer() as writer:
        writer.note_chunk(ChunkMeta(0, 0, SIZE))
        assert live_run.store.record("run").n_chunks == 0
        writer.note_chunk(ChunkMeta(1, SIZE, 30))
        assert live_run.store.record("run").header.timebase.n_samples == SIZE + 30
        add_stored(writer, 0, 1)
        writer.note_end(End(2, SIZE + 30))
    assert live_run.store.record("run").end == End(2, SIZE + 30)
    assert live_run.status == ("complete", None)


def test_a_live_run_that_is_stopped_keeps_the_length_it_reached(live_run):
    with suppress(StoppedError), live_run.writer() as writer:
        add_stored(writer, 0, 1, 2)
        raise StoppedError(signal.SIGTERM)
    assert live_run.status == ("incomplete", str(StoppedError(signal.SIGTERM)))
    assert live_run.store.record("run").n_chunks == 3

    # The original Delta's stream counts only what it has sent to this attempt.
    with live_run.resume() as writer:
        writer.note_end(End(1, SIZE))
    assert live_run.store.record("run").n_chunks == 3


def test_after_the_store_fails_once_no_entry_is_tried(run, monkeypatch):
    tried = []

    def put_entry(_run_id, entry):
        tried.append(entry.chunk)
        raise StoreError("full")

    monkeypatch.setattr(run.store, "put_entry", put_entry)
    writer = run.writer()
    for chunk in (0, 1):
        with pytest.raises(StoreError, match="full"):
            add_stored(writer, chunk)
    assert tried == [0]
    assert not writer.settled


def test_a_status_that_cannot_be_stored_is_an_error_but_hides_no_other(run, monkeypatch, caplog):
    def put_state(*_):
        raise StoreError("full")

    monkeypatch.setattr(run.store, "put_state", put_state)
    with pytest.raises(StoreError, match="full"), run.writer():
        pass
    with pytest.raises(LinkError), run.writer():
        raise LinkError("cut")
    assert "status could not be stored: full" in caplog.text


def test_a_superseded_writer_changes_nothing(run):
    writer = run.writer()
    run.resume()
    with pytest.raises(SupersededError, match="another processor has taken over"), writer:
        add_stored(writer, 0)
    assert run.ledger == {}
    assert run.status == ("running", None)


def test_a_takeover_is_named_as_the_cause_of_a_write_that_failed(run):
    def fail_to_store(writer):
        with suppress(SupersededError):
            writer.add_entry(Entry(0, "failed", "cannot write", ["samples"]), settles=False)
        raise StoreError("cannot write")

    writer = run.writer()
    run.resume()
    with pytest.raises(SupersededError), writer:
        fail_to_store(writer)


def test_a_chunk_that_fails_to_be_stored_again_keeps_the_entry_with_its_samples(run):
    earlier = Entry(0, "stored", absent_senders=["b"], checksum="0123456789abcdef")
    with run.writer() as writer:
        writer.add_entry(earlier, settles=True)
    with run.resume() as writer:
        writer.add_entry(Entry(0, "failed", "cannot write", ["samples"]), settles=False)
    assert run.ledger == {0: earlier}


def test_the_heartbeat_renews_the_state_and_notices_a_takeover(run, stop, monkeypatch):
    def is_stopped():
        try:
            stop.check()
        except SupersededError:
            return True

    monkeypatch.setattr(ledger_writer, "HEARTBEAT_EVERY_S", 0.005)
    begun = run.store.state("run").updated
    with run.writer():
        wait_for(lambda: run.store.state("run").updated > begun, "a heartbeat")
        assert not is_stopped()
        run.resume()
        wait_for(is_stopped, "the takeover to be noticed")
    assert run.status == ("running", None)


def test_the_heartbeat_outlives_a_failing_store_and_warns_once(run, stop, monkeypatch, caplog):
    put_state = run.store.put_state
    errors = [StoreError("unreachable")] * 3
    has_recovered = threading.Event()

    def failing_put_state(*arguments):
        if errors:
            raise errors.pop()
        put_state(*arguments)
        has_recovered.set()

    monkeypatch.setattr(ledger_writer, "HEARTBEAT_EVERY_S", 0.001)
    monkeypatch.setattr(run.store, "put_state", failing_put_state)
    with run.writer():
        wait_for(has_recovered.is_set, "a heartbeat to be stored")
    stop.check()
    assert caplog.text.count("unreachable") == 1


@pytest.mark.parametrize(
    ("bad_in_last", "message"),
    [
        (["a", "b"], "every channel is bad in every chunk (constant)"),
        (["b"], "1 of 2 channels are bad in every chunk: constant"),
        ([], None),
    ],
)
def test_channels_that_are_bad_in_every_chunk_are_logged(run, caplog, bad_in_last, message):
    caplog.set_level(logging.INFO, ledger_writer.log.name)
    with run.writer() as writer:
        add_stored(writer, 0, 1, 2, bad_channels={"a": ["constant"], "b": ["constant"]})
        add_stored(writer, 3, bad_channels={name: ["constant"] for name in bad_in_last})
    assert message in caplog.text if message else "bad in every chunk" not in caplog.text
