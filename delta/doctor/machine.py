"""What is installed here. What may crash or hang as it loads is tried in a process of its own."""

import json
import os
import platform
import subprocess
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path

from delta.doctor.findings import Finding, lack, refusal, tried
from delta.errors import DeltaError
from delta.model.version import __version__
from delta.placement.topology import by_domain, cpu_quota, read_cores
from delta.registry.engines import ENGINES
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.machine import allowed_cpus, find_program, usable_cores
from delta.spectral.gpu import count_gpus

TRIAL_WITHIN_S = 60
# With these, a trial would join a job's ranks, or start a step in its allocation.
JOB_PREFIXES = ("SLURM_", "PMI_", "PMIX_", "OMPI_COMM_", "PBS_", "LSB_")
GET_ADIOS = "install conda-forge's adios2"
GET_MPI = 'install the extra "mpich", or load the site\'s MPI. Only the processor uses it'
REBUILD = "install Delta again with this Python, where there is a C compiler with OpenMP"


class TrialError(Exception):
    pass


def check_installation() -> Finding:
    python = f"Python {platform.python_version()}"
    return Finding("Delta", "ok", f"{__version__} on {python}, in {Path(__file__).parents[1]}")


def check_engines(needed: Collection[str]) -> Finding:
    try:
        version, *built = (
            _trial([*python_module(), "delta.transport.adios.inventory"]).lower().split()
        )
    except TrialError as error:
        return Finding("engines", "gap", f"ADIOS2 cannot be loaded ({error})", GET_ADIOS)
    usable = [
        name for name, spec in ENGINES.items() if not spec.adios_parameters or name.lower() in built
    ]
    found = f"{', '.join(usable)}, with ADIOS2 {version}"
    if not (lacking := [name for name in ENGINES if name not in usable]):
        return Finding("engines", "ok", found)
    remedy = f"{GET_ADIOS} (PyPI's has no DataMan), or give the hops one of the other engines"
    is_needed = any(name in needed for name in lacking)
    return lack("engines", f"{found}; no {' or '.join(lacking)}", remedy, is_needed=is_needed)


def check_mpi() -> Finding:
    trial = [*python_module(), "delta.processor.mpi.probe"]
    mpiexec, srun = find_program("mpiexec"), find_program("srun")
    try:
        library = _last_json(_trial(trial))["library"]
    except TrialError as error:
        found = f"mpi4py finds none ({error}), so the processor has threads alone"
        # `run` would start any mpiexec that it finds.
        return lack("MPI", found, GET_MPI, is_needed=bool(mpiexec))
    also = f"; {srun} is not tried, and may need --mpi=pmi2" if srun else ""
    if not mpiexec:
        found = f"{library}, without an mpiexec, so `run` uses threads{also}"
        return Finding("MPI", "note", found, "put that MPI's bin folder on PATH, or use srun")

    remedy = f"put the mpiexec of {library} first on PATH"
    try:
        ranks = _last_json(_trial([mpiexec, "-n", "2", *trial, "start"]))
    except TrialError as error:
        return Finding("MPI", "gap", f"{library}, but {mpiexec} fails ({error})", remedy)
    if ranks["size"] != 2:
        return Finding("MPI", "gap", f"{library}, but each rank of {mpiexec} is alone", remedy)
    if not ranks["has_threads"]:
        remedy = "unset MPI4PY_RC_THREAD_LEVEL, or use an MPI that has it"
        return Finding("MPI", "gap", f"{library}, without MPI_THREAD_MULTIPLE", remedy)
    return Finding("MPI", "ok", f"{library}; {mpiexec} joins 2 ranks{also}")


def check_kernels(threads: int) -> Finding:
    try:
        builds = import_module("delta.spectral.builds")
        if (chosen := tried("kernels", builds.instruction_set)).verdict != "ok":
            return chosen
        has_openmp = builds.kernels("single").openmp
    except ImportError as error:
        return Finding("kernels", "gap", f"they cannot be loaded ({error})", REBUILD)
    found, fastest = f"instruction set {chosen.found}", builds.instruction_sets()[0]
    if not has_openmp:
        return lack("kernels", f"{found}, without OpenMP", REBUILD, is_needed=threads > 1)
    if chosen.found != fastest:
        found = f"{found}, where {fastest} is faster"
        return Finding("kernels", "note", found, "unset DELTA_INSTRUCTION_SET")
    return Finding("kernels", "ok", f"{found}, with OpenMP")


def check_cpus(threads: int) -> Finding:
    cores, quota = read_cores(allowed_cpus()), cpu_quota()
    found = f"{usable_cores()} of {os.cpu_count()} CPUs allowed; cores: {len(cores)}"
    found += f", NUMA domains: {len(by_domain(cores))}"
    if quota and quota < usable_cores():
        found += f"; the time of {quota} is granted"
    if threads > min(usable_cores(), quota or threads):
        remedy = "lower processor.threads, or ask for more CPUs a rank (srun --cpus-per-task)"
        return Finding("threads", "note", f"{found}; a worker would use {threads}", remedy)
    return Finding("threads", "ok", found)


def check_gpu(*, is_needed: bool) -> Finding:
    try:
        return Finding("GPU", "ok", f"CUDA cards that CuPy finds: {count_gpus()}")
    except DeltaError as error:
        refused = refusal("GPU", error)
    if is_needed:
        return refused
    found = refused.found.removeprefix('device is "gpu", but ')
    return Finding("GPU", "note", found, 'to use one, install the extra "gpu" on a node with CUDA')


def _trial(command: Sequence[str]) -> str:
    outside = {name: text for name, text in os.environ.items() if not name.startswith(JOB_PREFIXES)}
    try:
        child = spawn_bound(command, env=outside, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise TrialError(error.strerror) from None
    with child:
        try:
            out, said = child.communicate(timeout=TRIAL_WITHIN_S)
        except subprocess.TimeoutExpired:
            raise TrialError(f"it did not end in {TRIAL_WITHIN_S} s") from None
        finally:
            child.kill()
    if child.returncode or not out.strip():
        lines = [line.strip() for line in said.decode(errors="replace").splitlines()]
        errors = [line for line in lines if "Error: " in line] or [*filter(None, lines)]
        raise TrialError(errors[-1][:200] if errors else f"status {child.returncode}")
    return out.decode(errors="replace")


def _last_json(text: str) -> dict[str, object]:
    """Among whatever else MPI has printed."""
    lines = [line for line in text.splitlines() if line.startswith('{"library"')]
    if not lines:
        raise TrialError("it started no rank")
    facts: dict[str, object] = json.JSONDecoder().raw_decode(lines[-1])[0]
    return facts
