"""Checks this machine's ADIOS2, MPI, CPUs and GPUs, and Delta's compiled extensions.

A library that may crash or hang as it loads is probed in a child process.
"""

import json
import os
import platform
import subprocess
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from delta.doctor.findings import Finding, Verdict, gap_from_error, gap_or_note, try_check
from delta.doctor.mpi_libraries import with_libraries
from delta.errors import DeltaError
from delta.model.version import __version__
from delta.placement.topology import by_domain, cpu_quota, read_cores
from delta.registry.engines import ENGINES
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.machine import allowed_cpus, find_program, usable_cores
from delta.spectral.gpu import count_gpus
from delta.spectral.gpu_self_test import require_working_gpus

PROBE_TIMEOUT_S = 60
# Environment variables with these prefixes are hidden from a probe. With them, it would join the
# ranks of a running job, or start a step in that job's allocation.
JOB_VARIABLE_PREFIXES = ("SLURM_", "PMI_", "PMIX_", "OMPI_COMM_", "PBS_", "LSB_")
ADIOS_REMEDY = "install conda-forge's adios2"
MPI_REMEDY = 'install the extra "mpich", or load the site\'s MPI. Only the processor uses it'
REBUILD_REMEDY = "install Delta again with this Python, where there is a C compiler with OpenMP"


class ProbeError(Exception):
    """A child process that tries a library has failed, or has not ended in time."""


def check_installation() -> Finding:
    """Report the versions of Delta and Python, and where Delta is installed."""
    python = f"Python {platform.python_version()}"
    return Finding("Delta", "ok", f"{__version__} on {python}, in {Path(__file__).parents[1]}")


def check_engines(needed: Collection[str]) -> Finding:
    """Report the engines that work here. A missing one fails the check only if `needed`."""
    try:
        inventory = _run_probe([*python_module(), "delta.transport.adios.inventory"])
    except ProbeError as error:
        return Finding("engines", "gap", f"ADIOS2 cannot be loaded ({error})", ADIOS_REMEDY)
    version, *built = inventory.lower().split()
    usable = [
        name for name, spec in ENGINES.items() if not spec.adios_parameters or name.lower() in built
    ]
    found = f"{', '.join(usable)}, with ADIOS2 {version}"
    missing = [name for name in ENGINES if name not in usable]
    if not missing:
        return Finding("engines", "ok", found)
    remedy = f"{ADIOS_REMEDY} (PyPI's has no DataMan), or give the hops one of the other engines"
    is_needed = any(name in needed for name in missing)
    return gap_or_note(
        "engines", f"{found}; no {' or '.join(missing)}", remedy, is_needed=is_needed
    )


def check_mpi() -> Finding:
    """Check that mpi4py loads, and that `mpiexec` starts ranks that join and can use threads."""
    probe = [*python_module(), "delta.processor.mpi.probe"]
    mpiexec = find_program("mpiexec")
    srun = find_program("srun")
    try:
        report = _parse_mpi_report(_run_probe(probe))
    except ProbeError as error:
        found = f"mpi4py finds none ({error}), so the processor can use only threads"
        # This is a gap if there is an mpiexec, because `run` would start it and fail.
        return gap_or_note("MPI", found, MPI_REMEDY, is_needed=bool(mpiexec))
    library = report["library"]

    def finding(verdict: Verdict, found: str, remedy: str | None = None) -> Finding:
        return with_libraries(Finding("MPI", verdict, found, remedy), report.get("loaded", ()))

    srun_note = f"; {srun} is not tried, and may need --mpi=pmi2" if srun else ""
    if not mpiexec:
        found = f"{library}, without an mpiexec, so `run` uses threads{srun_note}"
        return finding("note", found, "put that MPI's bin folder on PATH, or use srun")

    remedy = f"put the mpiexec of {library} first on PATH"
    try:
        report = _parse_mpi_report(_run_probe([mpiexec, "-n", "2", *probe, "start"]))
    except ProbeError as error:
        return finding("gap", f"{library}, but {mpiexec} fails ({error})", remedy)
    if report["size"] != 2:
        return finding("gap", f"{library}, but each rank of {mpiexec} is alone", remedy)
    if not report["has_threads"]:
        remedy = "unset MPI4PY_RC_THREAD_LEVEL, or use an MPI that has it"
        return finding("gap", f"{library}, without MPI_THREAD_MULTIPLE", remedy)
    return finding("ok", f"{library}; {mpiexec} joins 2 ranks{srun_note}")


def check_kernels(threads: int) -> Finding:
    """Check that the compiled kernels load, use the fastest instruction set, and have OpenMP.

    OpenMP is needed only if `threads`, the number for each worker, is more than one.
    """
    try:
        builds = import_module("delta.spectral.builds")
        chosen = try_check("kernels", builds.instruction_set)
        if chosen.verdict != "ok":
            return chosen
        has_openmp = builds.kernels("single").openmp
    except ImportError as error:
        return Finding("kernels", "gap", f"they cannot be loaded ({error})", REBUILD_REMEDY)
    found = f"instruction set {chosen.found}"
    fastest = builds.instruction_sets()[0]
    if not has_openmp:
        return gap_or_note(
            "kernels", f"{found}, without OpenMP", REBUILD_REMEDY, is_needed=threads > 1
        )
    if chosen.found != fastest:
        found = f"{found}, where {fastest} is faster"
        return Finding("kernels", "note", found, "unset DELTA_INSTRUCTION_SET")
    return Finding("kernels", "ok", f"{found}, with OpenMP")


def check_cpus(threads: int) -> Finding:
    """Report the CPUs that this process may use, with a note if they are fewer than `threads`."""
    cores = read_cores(allowed_cpus())
    quota = cpu_quota()
    found = f"{usable_cores()} of {os.cpu_count()} CPUs allowed; cores: {len(cores)}"
    found += f", NUMA domains: {len(by_domain(cores))}"
    if quota and quota < usable_cores():
        found += f"; a quota limits the CPU time to that of {quota}"
    if threads > min(usable_cores(), quota or threads):
        remedy = "lower processor.threads, or ask for more CPUs a rank (srun --cpus-per-task)"
        return Finding("threads", "note", f"{found}; a worker would use {threads}", remedy)
    return Finding("threads", "ok", found)


def check_gpu(*, is_needed: bool) -> Finding:
    """Run the self-test on every GPU. A failure is a gap only if a GPU `is_needed`."""
    try:
        require_working_gpus(count_gpus())
        return Finding("GPU", "ok", f"CUDA GPUs that compute what the CPU does: {count_gpus()}")
    except DeltaError as error:
        gap = gap_from_error("GPU", error)
    if is_needed:
        return gap
    found = gap.found.removeprefix('device is "gpu", but ')
    return Finding("GPU", "note", found, 'to use one, install the extra "gpu" on a node with CUDA')


def _run_probe(command: Sequence[str]) -> str:
    """Run a command outside any batch job and return its output, or raise ProbeError."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(JOB_VARIABLE_PREFIXES)
    }
    try:
        child = spawn_bound(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise ProbeError(error.strerror) from None
    with child:
        try:
            stdout, stderr = child.communicate(timeout=PROBE_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise ProbeError(f"it did not end in {PROBE_TIMEOUT_S} s") from None
        finally:
            child.kill()
    if child.returncode or not stdout.strip():
        lines = [line.strip() for line in stderr.decode(errors="replace").splitlines()]
        errors = [line for line in lines if "Error: " in line] or [line for line in lines if line]
        raise ProbeError(errors[-1][:200] if errors else f"status {child.returncode}")
    return stdout.decode(errors="replace")


def _parse_mpi_report(text: str) -> dict[str, Any]:
    """Return the last JSON report of the MPI probe, ignoring whatever else MPI has printed."""
    lines = [line for line in text.splitlines() if line.startswith('{"library"')]
    if not lines:
        raise ProbeError("it started no rank")
    report: dict[str, Any] = json.JSONDecoder().raw_decode(lines[-1])[0]
    return report
