"""No run mixes two versions of a source, whichever way its chunks take."""

import numpy as np
import pytest

import delta
from delta.model.checksums import checksum
from tests.support.changes import overwrite
from tests.support.oracle import mixed_noise
from tests.support.processes import hop, wait_for
from tests.support.records import FS, check_noise_run
from tests.support.roles import ONE_CHUNK_ONLY, run_under_way

OLD = mixed_noise(5, 8000).astype(np.float32)
NEW = OLD.copy()
NEW[:, 3500:5500] *= 10
SOURCE = {"kind": "array", "path": "7.npy", "fs": FS, "chunk_size": 1000}
DIFFERENCE = "this 7.npy holds other samples, in chunks 3-5"


def save_in_place(path, samples):
    np.save(path.with_name("draft.npy"), samples)
    overwrite(path, path.with_name("draft.npy").read_bytes())


def test_a_change_ends_the_run_and_only_the_first_version_resumes_it(launch, configure, gate):
    path = launch.folder / "7.npy"
    np.save(path, OLD)
    config = configure(source=SOURCE, storage={"samples": False})
    gate.hold_generators(1)
    generator = launch.role("generator", config)
    processor = launch.role("processor", config, "--run-id", "r")
    run = run_under_way(launch.folder / "runs", 1)
    save_in_place(path, NEW)
    gate.open()
    generator.ends_with(2, "chunks 3-7 could not be sent")
    processor.ends_with(1)
    assert run.status == "incomplete"
    assert "7.npy has changed while it was being sent" in run.reason
    assert [entry.fate for entry in run.ledger] == ["stored"] * 3 + ["missing"] * 5

    generator = launch.role("generator", config)
    launch.role("processor", config, "--run-id", "r").ends_with(2, DIFFERENCE)
    generator.kill()

    np.save(launch.folder / "copy.npy", OLD)
    copy = configure("copy.json", source=SOURCE | {"path": "copy.npy"}, storage={"samples": False})
    launch.role("generator", copy)
    launch.role("processor", copy, "--run-id", "r").ends_with(0)
    expected = [checksum(chunk.tobytes(), i) for i, chunk in enumerate(np.hsplit(OLD, 8))]
    assert [entry.checksum for entry in run.ledger] == expected
    assert not run.has_samples
    launch.role("processor", config, "--run-id", "r").ends_with(2, DIFFERENCE)


def complete_run(folder, run_id):
    wait_for((folder / f"runs/{run_id}/run.json").exists, f"run {run_id}")
    run = delta.open_run(folder / "runs", run_id)
    wait_for(lambda: run.status == "complete", f"run {run_id} to be complete")
    return run


@pytest.mark.parametrize("engine", ["DataMan", "BP5"])
def test_under_watch_a_mended_file_becomes_a_new_run(launch, configure, engine):
    path = launch.folder / "7.npy"
    np.save(path, OLD)
    source = SOURCE | {"path": "{shot}.npy"}
    config = configure(source=source, transport=hop(engine), watch={"still_s": 0.1})
    generator = launch.role("generator", config, "--watch")
    launch.role("processor", config, "--watch")
    first = complete_run(launch.folder, "7")
    save_in_place(path, NEW)
    check_noise_run(complete_run(launch.folder, "7-2"), NEW)
    check_noise_run(first, OLD)

    save_in_place(path, NEW)
    wait_for(lambda: generator.log.count("sent 0 chunks"), "the same samples to be offered")
    assert sorted(run.name for run in launch.folder.glob("runs/*")) == ["7", "7-2"]
    launch.require_no_traceback()


def test_a_watching_middleman_gives_up_a_replaced_shot_and_takes_the_new_one(launch, configure):
    path = launch.folder / "7.npy"
    np.save(path, OLD)
    source = SOURCE | {"path": "{shot}.npy"}
    config = configure(source=source, relay=hop(), watch={"still_s": 0.1})
    generator = launch.role("generator", config, "--watch", *ONE_CHUNK_ONLY)
    middleman = launch.role("middleman", config, "--watch")
    wait_for(lambda: list(launch.folder.glob("spool/*/*.samples")), "a chunk in the spool")
    generator.kill()
    save_in_place(path, NEW)
    launch.role("generator", config, "--watch")
    middleman.wait_for_log(DIFFERENCE)
    launch.role("processor", config, "--watch")
    check_noise_run(complete_run(launch.folder, "7-2"), NEW)
    first = delta.open_run(launch.folder / "runs", "7")
    assert (first.status, first.counts["stored"]) == ("incomplete", 1)
    assert "7.npy has changed since its stream began" in first.reason
    launch.require_no_traceback()
