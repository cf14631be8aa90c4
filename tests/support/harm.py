"""Ways to damage a run in a local store, and its repair in this process."""

from contextlib import closing

from delta.bench.inline import start_worker_threads
from delta.processor.role import repair_run
from delta.runtime.stop import Stop
from delta.storage import store_for


def shard(run_folder, name, chunk):
    """Return the file of an output's first part for one chunk."""
    return min(run_folder.glob(f"{name}.zarr/{name}/c.{chunk}.*"))


def flip_bit(path, position=40):
    data = bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)


def halve(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2])


def keep_lines(path, count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))


def array_files(run_folder):
    """Return the content of every file of a run's Zarr groups, by its path within the run."""
    paths = (path for path in run_folder.glob("*.zarr/**/*") if path.is_file())
    return {str(path.relative_to(run_folder)): path.read_bytes() for path in paths}


def differing_files(run_folder, expected):
    found = array_files(run_folder)
    return sorted(name for name in found | expected if found.get(name) != expected.get(name))


def repair(config, run_id="run"):
    """Resume a run without a sender."""
    with (
        closing(Stop()) as stop,
        closing(store_for(config.storage)) as store,
        start_worker_threads(1) as workers,
    ):
        repair_run(config, workers, store, store.record(run_id), stop)
