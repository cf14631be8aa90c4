"""The shared memory, the state of a worker, and the limit on a pool's tasks."""

import mmap
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from delta.analysis.shot_plan import plan_shot
from delta.bench.inline import read_chunks, start_worker_threads
from delta.processor import worker
from delta.processor.arena import Arena
from delta.processor.executors import LimitedExecutor
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk
from delta.processor.pipeline import Pipeline
from delta.processor.worker import Worker
from delta.sources import open_source
from delta.storage.null import NullStore
from tests.support.records import load, noise_source


def test_an_attached_arena_is_counted_and_sees_regions_that_are_allocated_later():
    with closing(Arena()) as arena, closing(Arena.attach(arena.address)) as attached:
        assert arena.count_attached() == 1
        for value in (1, 2):
            handle = arena.allocate(5000)
            assert handle.offset % mmap.PAGESIZE == 0
            with attached.write(handle) as buffer:
                buffer[:] = value
            assert arena.read(handle).tolist() == [value] * 5000


def test_an_arena_in_another_pid_namespace_cannot_be_attached():
    with closing(Arena()) as arena:
        assert Arena.attach(arena.address._replace(pid_namespace="another")) is None


def test_a_pickled_worker_becomes_that_of_the_rank(monkeypatch):
    with closing(Arena()) as arena:
        rank_worker = Worker(arena, rank=3)
        monkeypatch.setattr(worker, "_rank_worker", rank_worker)
        assert pickle.loads(pickle.dumps(Worker(arena, rank=0))) is rank_worker


def test_the_same_workers_take_up_each_new_job(tmp_path, stop):
    source, _ = noise_source(tmp_path, n_samples=1000)
    entries = []
    with start_worker_threads(1) as workers:
        for bad_channel in ("1", "2"):
            config = load(tmp_path, source=source | {"bad_channels": [bad_channel]})
            with open_source(config) as opened:
                job = Job("run", plan_shot(config, opened.header), NullStore(), 1)
                ((chunk, samples),) = read_chunks(opened)
            with Pipeline(job, workers, 1, stop, lambda e, _: entries.append(e)) as pipeline:
                pipeline.put([PaddedChunk(chunk, [samples], 0)])
    assert [list(entry.bad_channels) for entry in entries] == [["1"], ["2"]]


def test_a_limited_executor_holds_a_task_back_until_another_has_ended():
    order = []
    may_end = threading.Event()

    def first():
        may_end.wait()
        order.append("first ended")

    with ThreadPoolExecutor(2) as pool:
        limited = LimitedExecutor(pool, 1)
        limited.submit(first)
        has_free_slot = limited._free_slots.acquire(blocking=False)
        may_end.set()
        assert not has_free_slot
        limited.submit(order.append, "second began").result()
    assert order == ["first ended", "second began"]
