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

from delta.analysis.plan import Batch
from delta.analysis.shot import ShotPlan
from delta.config.settings import Device
from delta.errors import StoreError, describe
from delta.messages import Chunk
from delta.processor.arena import Address, Arena, Bytes, Handle
from delta.processor.launch import unname_mpich_memory
from delta.processor.scratch import Scratch
from delta.progress import start_logging
from delta.spectral.card import workers_card
from delta.spectral.on_card import CardSpectra
from delta.spectral.spectra import Spectra, whole_pages
from delta.stop import STOP_SIGNALS
from delta.storage import Place, Store
from delta.storage.ledger import Timing


@dataclass(frozen=True)
class Job:
    """All that is the same for every chunk. It travels once, through the arena."""

    run_id: str
    shot: ShotPlan
    store: Store
    threads: int
    device: Device = "cpu"

    def slot_bytes(self, n_samples: int) -> tuple[int, int]:
        """Of a chunk's samples, and of what the STFT pool leaves for the kernel pool."""
        header = self.shot.header
        if self.device == "gpu":  # each channel's origin and gain
            handed_on = 2 * len(header.channels) * np.dtype(float).itemsize
        else:
            handed_on = self.shot.plan.stft.layout(n_samples).nbytes
        return header.chunk_bytes(n_samples), handed_on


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

    def spectra(self, job: Job, ticket: Ticket) -> Spectra | CardSpectra:
        stft, handed_on = job.shot.plan.stft, self.memory.read(ticket.spectra)
        if job.device == "cpu":
            return Spectra(stft.layout(ticket.chunk.n_samples), handed_on)
        origin, gain = handed_on.view(float).reshape(2, -1).copy()
        samples = job.shot.header.samples_in(self.memory.read(ticket.samples))
        return CardSpectra(workers_card(), stft, samples, origin, gain)

    def result_arrays(self, job: Job, batch: Batch) -> dict[str, NDArray[Any]]:
        outputs = batch.outputs
        if job.device == "gpu":
            return {o.name: workers_card().host_array(batch.shape(o), o.dtype) for o in outputs}
        sizes = (whole_pages(o.part_rows * o.row_bytes) for o in outputs)
        *starts, end = accumulate(sizes, initial=0)
        memory = self._results.take(end)
        places = zip(outputs, starts, strict=True)
        return {o.name: np.ndarray(batch.shape(o), o.dtype, memory, at) for o, at in places}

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
    unname_mpich_memory()
    start_logging(f"worker {MPI.COMM_WORLD.rank}")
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
            if job.device == "gpu":  # spectra stay on the card, so the kernel task makes them
                buffer.view(float).reshape(2, -1)[:] = origin, gain
            else:
                stft = job.shot.plan.stft
                stft(samples, origin=origin, gain=gain, buffer=buffer, threads=job.threads)
    return outcome


def analyse(ticket: Ticket, batch_number: int) -> Outcome:
    """For the kernel pool: compute one batch of analyses, and store it."""
    worker, outcome = Worker.current, Outcome()
    job = worker.job(ticket.job)
    batch = job.shot.plan.batches[batch_number]
    with worker.timed("kernels", outcome):
        arrays = worker.result_arrays(job, batch)
        refused = batch.compute(worker.spectra(job, ticket), arrays, job.threads)
    outcome.failures = {name: describe(error) for name, error in refused.items()}
    with worker.timed("store", outcome):
        for output in (output for output in batch.outputs if output.name not in refused):
            if outcome.store_error is None:
                try:
                    place = Place(job.run_id, output, ticket.chunk.index, batch.part)
                    job.store.put(place, arrays[output.name])
                except StoreError as error:
                    outcome.store_error = error
            if outcome.store_error is not None:
                outcome.failures[output.name] = describe(outcome.store_error)
    return outcome
