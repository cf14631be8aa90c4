"""Everything about a run that the workers need and that is the same for every chunk."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.analysis.families.base import Batch, InputForm
from delta.analysis.shot_plan import ShotPlan
from delta.config.settings import DEFAULT_TASK_TIMEOUT_S, Config, Device
from delta.model.messages import ChunkMeta
from delta.model.output import Output
from delta.model.timebase import Span
from delta.processor.arena import Bytes
from delta.processor.faults import needs_isolation
from delta.storage import Store
from delta.storage.record import Record
from delta.storage.samples import samples_to_keep
from delta.storage.withheld import asks_for_withheld

# In shared memory, each channel's origin and gain come before the signal's samples, as two doubles.
SCALING_BYTES = 16


@dataclass(frozen=True)
class Job:
    """A run's id, plan and store. It is pickled once, and the workers read it from shared memory.

    Attributes
    ----------
    run_id : str
        The id of the run.
    shot : ShotPlan
        The work on each chunk.
    store : Store
        Where the workers put their results.
    threads : int
        The number of threads that each task may use.
    device : "cpu" or "gpu"
        Where the cross-spectra are computed.
    samples : Output or None
        The layout in which the chunks' samples are stored, or None if they are not.
    timeout_s : float
        How long one task may take.
    is_isolated : bool
        Whether the workers run their tasks in child processes, because one may crash or hang.
    asks_for_withheld : bool
        Whether a resumed run asks again for the chunks that triage has left at the site.
    """

    run_id: str
    shot: ShotPlan
    store: Store
    threads: int
    device: Device = "cpu"
    samples: Output | None = None
    timeout_s: float = DEFAULT_TASK_TIMEOUT_S
    is_isolated: bool = False
    asks_for_withheld: bool = False

    @classmethod
    def of(
        cls, run_id: str, shot: ShotPlan, store: Store, config: Config, record: Record | None = None
    ) -> "Job":
        """Return the job of a new run, or of the run with this `record` that is being resumed."""
        samples = samples_to_keep(shot.header, shot.outputs, config.storage, record)
        threads, timeout_s = config.processor.threads, config.processor.task_timeout_s
        is_isolated = record is not None and needs_isolation(store, run_id)
        asks = record is not None and asks_for_withheld(config, store.entries(run_id))
        return cls(
            run_id, shot, store, threads, config.device, samples, timeout_s, is_isolated, asks
        )

    def close(self) -> None:
        """Close this process's connection to the store."""
        self.store.close()

    @property
    def signal_dtype(self) -> np.dtype[Any] | None:
        """The type of the samples that the STFT pool gives the kernel pool, or None if none."""
        needs_signal = any(batch.input_form is InputForm.SIGNAL for batch in self.shot.plan.batches)
        if self.device == "cpu" and not needs_signal:
            return None
        return np.dtype(float if self.shot.preprocessing.steps else self.shot.header.dtype)

    def is_on_gpu(self, batch: Batch) -> bool:
        """Return whether a batch is computed on a GPU."""
        return self.device == "gpu" and batch.uses_gpu

    def kernel_tasks(self, left_out: Container[str]) -> list[list[int]]:
        """Return the numbers of the batches in each of a chunk's tasks for the kernel pool.

        The GPU's batches are one task, so that the chunk is uploaded and transformed only once.
        `left_out` has the names of the outputs that the chunk does not get.
        """
        due = {
            number: self.is_on_gpu(batch)
            for number, batch in enumerate(self.shot.plan.batches)
            if batch.input_form is not InputForm.SIGNAL_WITH_MARGINS
            and batch.outputs[0].name not in left_out
        }
        tasks = [[number for number in due if due[number]]]
        tasks += [[number] for number in due if not due[number]]
        return list(filter(None, tasks))

    def span(self, chunk: ChunkMeta) -> Span:
        """Return a chunk's first sample, length and start time."""
        start_s = self.shot.header.timebase.chunk(chunk.index).start_s
        return Span(chunk.first_sample, chunk.n_samples, start_s)

    def n_decimated(self, n_samples: int) -> int:
        """Return how many of this many recorded samples the preprocessing leaves."""
        return -(-n_samples // self.shot.preprocessing.decimation)

    def slot_bytes(self, n_samples: int, n_margin_samples: int) -> tuple[int, int, int]:
        """Return the bytes that a chunk's samples with margins, its signal and its spectra take."""
        header = self.shot.header
        dtype = self.signal_dtype
        n_decimated = self.n_decimated(n_samples)
        channel_bytes = 0 if dtype is None else SCALING_BYTES + n_decimated * dtype.itemsize
        return (
            header.chunk_bytes(n_samples + n_margin_samples),
            len(header.channels) * channel_bytes,
            self.shot.plan.stft.layout(n_decimated).nbytes,
        )

    def signal_views(self, buffer: Bytes) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """Return views of a signal's buffer: its origins and gains as two rows, and its samples."""
        assert self.signal_dtype is not None
        n_channels = len(self.shot.header.channels)
        scaling, samples = np.split(buffer, [n_channels * SCALING_BYTES])
        return (
            scaling.view(float).reshape(2, n_channels),
            samples.view(self.signal_dtype).reshape(n_channels, -1),
        )
