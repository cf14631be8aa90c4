"""A short round of the soak test, and proof that its checker can fail."""

import json
import random
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from delta.results.verify import Verdict
from delta.storage import PartKey, store_at
from tests.support.soak import checker, shot
from tests.support.soak.bit_flips import flip_in_folder
from tests.support.soak.injector import Injector, Strike
from tests.support.soak.plan import Fault, draw_plan
from tests.support.soak.reasons import is_true

# A middleman and MongoDB, with freezes, a kill, a full disk, flipped bits and a changed source.
SHORT_SEED = 47
CHANGED = "shotA.npy has changed while it was being sent: put the earlier version back"
CORRUPT = "corrupt in the spool /disk/spool/producerA/live.A"
OVERFLOW = (
    "the producer's buffer overflowed, and cannot use /x (No space left on device): mend that"
)
GONE = "the producer no longer has the samples: a receiver has acked them"


def test_a_short_round(launch):
    script = Path(__file__).parents[2] / "scripts/soak.py"
    launch.environment["TMPDIR"] = str(launch.folder)
    soak = launch.start(sys.executable, script, "--seed", SHORT_SEED, "--faults", 1).ends_with(0)
    figures = json.loads(soak.out)
    assert figures["identical_after_a_resume"] == 1
    assert figures["faults"] >= figures["faults_with_chunks_in_flight"] >= 5


def test_a_seed_gives_one_plan_and_each_fault_can_be_injected():
    plans = [draw_plan(seed) for seed in range(100)]
    assert plans == [draw_plan(seed) for seed in range(100)]
    methods = {name for name in vars(Injector) if not name.startswith("_")} - {"inject"}
    assert {fault.kind for plan in plans for fault in plan.faults} == methods


def strike(kind, target="", sender="A", stored=(), chunks=()):
    return Strike(Fault(kind, target, sender), set(stored), chunks=set(chunks))


@pytest.mark.parametrize(
    ("reason", "cause", "not_causes"),
    [
        (
            CHANGED,
            strike("change_source"),
            [strike("change_source", sender="B"), strike("change_source", stored=[5])],
        ),
        (
            CORRUPT,
            strike("flip_spool", "producer", chunks=[5]),
            [
                strike("flip_spool", "producer", chunks=[6]),
                strike("flip_spool", "middleman", chunks=[5]),
            ],
        ),
        (OVERFLOW, strike("fill_disk", "spool"), [strike("fill_disk", "store")]),
        (GONE, strike("kill_producer", "with its sender"), [strike("kill_producer", "alone")]),
        (
            "without the sender A: lost the sender on DataMan",
            strike("lose_sender"),
            [strike("lose_sender", sender="B"), strike("flip_spool")],
        ),
    ],
    ids=["source", "spool", "overflow", "producer", "sender"],
)
def test_a_reason_is_true_only_if_its_fault_has_struck_that_chunk(reason, cause, not_causes):
    assert is_true(reason, 5, [*not_causes, cause])
    assert not is_true(reason, 5, not_causes)
    for other in (None, "", "it has not been received", f"{reason}; and gremlins"):
        assert not is_true(other, 5, [cause])


@pytest.mark.slow
def test_the_checker_finds_each_broken_promise(gate, tmp_path, monkeypatch):
    shot.undisturbed_run(tmp_path / "calm", has_filter=False).close()
    expected = checker.read_arrays(tmp_path / "calm/runs", "run")
    runs = shutil.copytree(tmp_path / "calm/runs", tmp_path / "runs")

    def problems(*strikes):
        return "\n".join(checker.Checker(runs, "run", expected, strikes).problems)

    assert not problems()

    flip = flip_in_folder(runs / "run", "coherence", 7, random.Random(0))
    flipped = Strike(Fault("flip_stored", "result"), flip=flip)
    assert not problems(flipped)
    unexplained = problems()
    assert "chunk 7 is failed for no true reason: damaged in the store: coherence" in unexplained
    assert "verify names damage that was not done: coherence, chunk 7" in unexplained

    # These have valid checksums, as they would if the processor itself had got them wrong.
    with closing(store_at(runs)) as store:
        record = store.record("run")
        entries = {entry.chunk: entry for entry in store.entries("run")}
        store.put(PartKey("run", record.outputs[0], 3, 0), expected["coherence", 4])
        other, lengths = shot.OTHER_VERSION[:, shot.columns(5)].copy(), np.full(5, 1000, np.int32)
        store.put_samples(PartKey("run", record.samples, 5, 0), other, lengths)
        store.put_entry("run", replace(entries[9], fate="skipped", reason="it was not needed"))
    monkeypatch.setattr(checker, "verify_run", lambda *_: Verdict("intact", []))
    found = problems(flipped)
    assert "coherence of chunk 3 differs from the undisturbed run's" in found
    assert "chunk 5 has samples of the source's other version" in found
    assert "chunk 9 is skipped for no true reason" in found
    assert "verify misses the flipped bit in coherence [7]" in found
