import pytest

from delta.analysis.shot_plan import plan_shot
from delta.bench.inline import start_worker_threads
from delta.model.messages import ChunkMeta
from delta.processor import tasks
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk
from delta.processor.pipeline import Pipeline
from delta.sources import open_source
from delta.storage.null import NullStore
from tests.support.records import load, noise_source


@pytest.mark.parametrize(
    ("task", "lost"), [("transform", ["coherence", "auto_power"]), ("analyse", ["auto_power"])]
)
def test_a_task_that_raises_fails_only_what_needs_it(tmp_path, stop, monkeypatch, task, lost):
    sound = getattr(tasks, task)

    def faulty(task_args, *batch):
        if task_args.chunk.index == 3 and batch != (0,):
            raise ZeroDivisionError("a bug")
        return sound(task_args, *batch)

    monkeypatch.setattr(tasks, task, faulty)
    analysis = [{"kind": "coherence"}, {"kind": "auto_power"}]
    config = load(tmp_path, source=noise_source(tmp_path)[0], analysis=analysis)
    entries = {}

    def settle(entry, may_ack):
        assert may_ack
        entries[entry.chunk] = entry

    with open_source(config) as source, start_worker_threads(2) as workers:
        job = Job("run", plan_shot(config, source.header), NullStore(), 1)
        with Pipeline(job, workers, 3, stop, settle) as pipeline:
            for index, span in enumerate(source.header.timebase.chunks()):
                chunk = ChunkMeta(index, span.first_sample, span.n_samples)
                pipeline.put([PaddedChunk(chunk, [source.read(span)], 0)])

    failed = entries.pop(3)
    assert (failed.fate, failed.reason) == ("failed", "ZeroDivisionError: a bug")
    assert [name for name in failed.failed_analyses if "summary" not in name] == lost
    assert [entry.fate for entry in entries.values()] == ["stored"] * 7
