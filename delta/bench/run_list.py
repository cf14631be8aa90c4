"""The benchmark `runs`: finding shots by mode and event among a thousand stored runs."""

import logging
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from delta.bench.hard_runs import hard_run
from delta.bench.mongod import Mongod
from delta.bench.table import Row, Table, time_interleaved
from delta.chain.ports import free_port
from delta.results.derive import derive_documents
from delta.results.listing import summarise
from delta.results.run import Run
from delta.results.run_list import list_runs
from delta.runtime.child_processes import python_module
from delta.runtime.machine import find_program
from delta.runtime.stop import Stop
from delta.sources.kstar.hard_shots.truth import Crash, HardShot, Mode
from delta.storage import store_at

log = logging.getLogger(__name__)

N_RUNS = 1000
N_CHUNKS = 10
N_READ_IN_FULL = 20
REPEATS = 3
ORIGINAL = "original"
SHOT = HardShot(
    N_CHUNKS,
    modes=(Mode("tearing", (0.05, 0.15), (8e3, 8e3)),),
    crashes=(Crash("elm", 0.11, r=0.35),),
)
FILTER_FLAGS = ("--mode-hz", "7e3", "9e3", "--event", "elm")


def list_many_runs(folder: Path, _n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Time `list_runs` and `runs` on copies of one run in each store, and reading them in full."""
    rows = []
    with ExitStack() as stack:
        uris: dict[str, str | None] = {"local": None}
        if program := find_program("mongod"):
            (folder / "mongod").mkdir()
            server = stack.enter_context(Mongod(program, folder / "mongod", free_port()))
            uris["mongo"] = server.uri("runs")
        else:
            log.warning("mongod is not installed, so the mongo store is left out")
        for name, uri in uris.items():
            where = _store_shot(folder / name, uri)
            copy_run(folder / name / "runs", uri, ORIGINAL, N_RUNS - 1, stop)
            rows.append({"store": name} | _time_listing(where))
    yield Table("runs", f"Listing {N_RUNS} runs of {N_CHUNKS} chunks, in s", rows)


def copy_run(folder: Path, uri: str | None, run_id: str, n_copies: int, stop: Stop) -> None:
    """Copy a run as "copy0" and so on: its files as hard links, and any documents in MongoDB."""
    names = [f"copy{number}" for number in range(n_copies)]
    for name in names:
        stop.check()
        shutil.copytree(folder / run_id, folder / name, copy_function=os.link)
    if uri is None:
        return
    import pymongo

    def renamed(document: Row, name: str) -> Row:
        keys = document.keys() & {"_id", "run", "path"}
        return document | {key: document[key].replace(run_id, name) for key in keys}

    with pymongo.MongoClient[Row](uri) as client:
        database = client.get_default_database()
        for collection in map(database.get_collection, database.list_collection_names()):
            if documents := list(collection.find({"_id": {"$regex": f"(^|/){run_id}(/|$)"}})):
                collection.insert_many(renamed(each, name) for name in names for each in documents)


def _store_shot(folder: Path, uri: str | None) -> str:
    """Store the shot with its modes and events, and return the store's location."""
    folder.mkdir()
    storage = {"path": str(folder / "runs")}
    if uri:
        storage |= {"backend": "mongo", "uri": uri, "datastore": "files"}
    hard_run(SHOT, folder, ORIGINAL, storage=storage).close()
    where = uri or storage["path"]
    with closing(store_at(where)) as store:
        derive_documents(store, ORIGINAL, should_detect=True)
    return where


def _time_listing(where: str) -> Row:
    search = partial(list_runs, where, mode_hz=(7e3, 9e3), event="elm")
    command = [*python_module(), "delta", "runs", where, *FILTER_FLAGS]

    def read_some_in_full() -> None:
        with closing(store_at(where)) as store:
            for number in range(N_READ_IN_FULL):
                summarise(Run(store, f"copy{number}"))

    n_found = len(search())  # This also imports pandas.
    contenders: dict[str, Callable[[], object]] = {
        "list_runs": partial(list_runs, where),
        "with_filters": search,
        "the_command": partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True),
        "each_in_full": read_some_in_full,
    }
    seconds = {name: ms / 1e3 for name, ms in time_interleaved(contenders, REPEATS).items()}
    seconds["each_in_full"] *= N_RUNS / N_READ_IN_FULL
    return {"found": n_found, **seconds, "ratio": seconds["each_in_full"] / seconds["with_filters"]}
