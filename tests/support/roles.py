"""Starts the roles, and looks at them and at their run while they work."""

import re
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

import delta
from delta.errors import DeltaError
from tests.support.processes import command_line, wait_for

# With these flags a generator sends one chunk and waits, so the run stays open and idle. To stop a
# run with chunks in flight, use gate.py.
ONE_CHUNK_ONLY = "--slow", 3600


def start_roles(launch, config):
    """Start all three roles, the processor with two workers, and return them by name."""
    return {
        "generator": launch.role("generator", config),
        "middleman": launch.role("middleman", config),
        "processor": launch.role("processor", config, ranks=3),
    }


def run_under_way(store, n_stored=2, run_id=None):
    """Wait until the run in a folder or at a URI has so many chunks stored, and return it."""

    def has_enough():
        try:
            with delta.open_run(store, run_id) as run:
                return run.counts["stored"] >= n_stored
        except DeltaError:  # There is no run yet.
            return False

    wait_for(has_enough, f"{n_stored} chunks to be stored")
    return delta.open_run(store, run_id)


def scrape(role):
    """Return the metrics of a role that was given --metrics, by name and label values."""
    role.wait_for_log("metrics are on 127.0.0.1")
    port = re.search(r"metrics are on \S+ port (\d+)", role.log)[1]
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as response:
        metrics = text_string_to_metric_families(response.read().decode())
    return {(s.name, *s.labels.values()): s.value for metric in metrics for s in metric.samples}


def adios_helper(role):
    """Return the first of the processes in which a role runs ADIOS2."""
    return next(p for p in role.processes() if "delta.transport.adios.helper" in command_line(p))


def named_shared_memory(launch):
    """Return the files in /dev/shm that the roles map. Only these could outlive the roles."""
    mapped = {m.path for process in launch.survivors() for m in process.memory_maps()}
    return [path for path in mapped if path.startswith("/dev/shm") and Path(path).exists()]


def rank(launch, number):
    """Return the processor's process that has this MPI rank, or None."""

    def is_that_rank(process):
        return (
            process.environ().get("PMI_RANK") == str(number)
            and "delta.processor" in process.cmdline()
        )

    return next(filter(is_that_rank, launch.survivors()), None)


def ranks_in(run, stage):
    """Return the ranks that worked on a stage, by the ledger's timings."""
    return {
        timing.rank for entry in run.ledger for timing in entry.timings if timing.stage == stage
    }
