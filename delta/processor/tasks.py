"""What the workers do. Every worker rank imports this, so it keeps clear of xarray and ADIOS2."""

import pickle
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from delta.analysis.shot import ShotPlan
from delta.errors import StoreError, describe
from delta.messages import Chunk
from delta.processor.arena import Address, Arena, Bytes, Handle
from delta.processor.scratch import Scratch
from delta.spectral.spectra import Spectra, whole_lines
from delta.stop import STOP_SIGNALS
from delta.storage import Store
from delta.storage.ledger import Timing
from delta.storage.output import Output


@dataclass(frozen=True)
class Job:
    """All that is the same for every chunk. It travels once, through the arena."""

    run_id: str
    shot: ShotPlan
    store: Store
    threads: int


class Ticket(NamedTuple):
    """One chunk, and where its arrays are."""

    job: Handle
    chunk: Chunk
    samples: Handle
    spectra: Handle


@dataclass
class Outcome:
    timings: list[Timing] = field(default_factory=list)
    bad_channels: dict[str, list[str]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # analysis: reason
    store_error: StoreError | None = None


class Memory(Protocol):
    def read(self, handle: Handle) -> Bytes: ...
    def write(self, handle: Handle) -> AbstractContextManager[Bytes]: ...


class Worker:
    """What a process keeps between tasks."""

    current: "Worker"

    def __init__(self, memory: Memory, rank: int) -> None:
        self.memory, self.rank = memory, rank
        self._jobs: dict[Handle, Job] = {}
        self._loading = threading.Lock()
        self._results = Scratch()

    def job(self, handle: Handle) -> Job:
        with self._loading:
            if handle not in self._jobs:
                self._jobs[handle] = pickle.loads(self.memory.read(handle).data)
            return self._jobs[handle]

    def result_arrays(self, outputs: list[Output]) -> dict[str, NDArray[Any]]:
        *starts, end = accumulate((whole_lines(o.nbytes) for o in outputs), initial=0)
        memory = self._results.take(end)
        places = zip(outputs, starts, strict=True)
        return {o.name: np.ndarray(o.shape, o.dtype, memory, start) for o, start in places}

    @contextmanager
    def timed(self, stage: str, outcome: Outcome) -> Iterator[None]:
        start, clock = time.time(), time.perf_counter()
        yield
        outcome.timings.append(Timing(stage, self.rank, start, time.perf_counter() - clock))

    def close(self) -> None:
        for job in self._jobs.values():
            job.store.close()


def start_worker_rank(address: Address | None) -> None:
    from mpi4py import MPI

    from delta.processor.remote import RemoteArena

    for number in STOP_SIGNALS:  # launchers signal every rank, and rank 0 decides when to stop
        signal.signal(number, signal.SIG_IGN)
    arena = Arena.attach(address) if address else None
    Worker.current = Worker(arena or RemoteArena(), MPI.COMM_WORLD.rank)


def transform(ticket: Ticket) -> Outcome:
    """For the STFT pool: screen, normalise and transform."""
    worker, outcome = Worker.current, Outcome()
    job = worker.job(ticket.job)
    with worker.timed("stft", outcome):
        samples = job.shot.header.samples_in(worker.memory.read(ticket.samples))
        origin, gain, outcome.bad_channels = job.shot.screen(samples)
        with worker.memory.write(ticket.spectra) as buffer:
            stft = job.shot.plan.stft
            stft(samples, origin=origin, gain=gain, buffer=buffer, threads=job.threads)
    return outcome


def analyse(ticket: Ticket, batch_number: int) -> Outcome:
    """For the kernel pool: compute one batch of analyses, and store it."""
    worker, outcome = Worker.current, Outcome()
    job = worker.job(ticket.job)
    plan = job.shot.plan
    batch = plan.batches[batch_number]
    with worker.timed("kernels", outcome):
        layout = plan.stft.layout(ticket.chunk.n_samples)
        spectra = Spectra(layout, worker.memory.read(ticket.spectra))
        arrays = worker.result_arrays(batch.outputs)
        refused = batch.compute(spectra, arrays, job.threads)
    outcome.failures = {name: describe(error) for name, error in refused.items()}
    with worker.timed("store", outcome):
        for output in (output for output in batch.outputs if output.name not in refused):
            if outcome.store_error is None:
                try:
                    job.store.put(job.run_id, output, ticket.chunk.index, arrays[output.name])
                except StoreError as error:
                    outcome.store_error = error
            if outcome.store_error is not None:
                outcome.failures[output.name] = describe(outcome.store_error)
    return outcome
