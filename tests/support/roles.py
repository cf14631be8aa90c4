"""Starting the roles, and finding them again."""

from pathlib import Path

import delta
from tests.support.processes import wait_for

# The generator sends one chunk and waits, so the run cannot end before the test has had its turn.
STUCK = "--slow", 3600


def start_roles(launch, config, *processors_words):
    return {
        "generator": launch.role("generator", config, "--slow", 0.2),
        "middleman": launch.role("middleman", config),
        "processor": launch.role("processor", config, *processors_words, ranks=3),
    }


def run_under_way(folder, n_stored=2):
    def stored():
        has_run = list(folder.glob("[!.]*/run.json"))
        return has_run and delta.open_run(folder).counts["stored"] >= n_stored

    wait_for(stored, f"{n_stored} chunks to be stored")
    return delta.open_run(folder)


def named_shared_memory(launch):
    """Only what has a name can outlive its processes."""
    mapped = {m.path for process in launch.survivors() for m in process.memory_maps()}
    return [path for path in mapped if path.startswith("/dev/shm") and Path(path).exists()]


def rank(launch, number):
    def is_it(process):
        return (
            process.environ().get("PMI_RANK") == str(number)
            and "delta.processor" in process.cmdline()
        )

    return next(filter(is_it, launch.survivors()), None)


def ranks_in(run, stage):
    return {
        timing.rank for entry in run.ledger for timing in entry.timings if timing.stage == stage
    }
