"""Rank 0 alone writes a run's record, its ledger and its state."""

import logging
import platform
import threading
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Self

import delta
from delta.config.loading import public_config
from delta.config.settings import Config
from delta.errors import DeltaError, LinkError, StoppedError, StoreError, describe
from delta.processor.tasks import Job
from delta.progress import Report
from delta.spectral.builds import instruction_set
from delta.storage.ledger import Entry, count_fates, tally
from delta.storage.record import HEARTBEAT_EVERY_S, Record, State, Status

log = logging.getLogger(__name__)

LIBRARIES = ("numpy", "scipy", "adios2", "mpi4py", "zarr", "pymongo")


class Bookkeeper:
    """Entering creates the run. Leaving gives it the status that it has earned."""

    def __init__(self, job: Job, config: Config, report: Report) -> None:
        self._job, self._config, self._report = job, config, report
        self._n_chunks = job.shot.header.timebase.n_chunks
        self._counts = count_fates([], self._n_chunks)
        self._first_failure: Entry | None = None
        self._always_bad: dict[str, list[str]] | None = None
        self._store_error: StoreError | None = None
        self._writing = threading.Lock()
        self._closing = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat")

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._job.store.create(self._record(), State.now("running"))
        self._heart.start()
        return self

    def enter(self, entry: Entry) -> None:
        """Returns once the entry is durable. Safe from any thread."""
        with self._writing:
            if self._store_error:  # each further try would wait out a time-out
                raise self._store_error
            try:
                self._job.store.put_entry(self._job.run_id, entry)
            except StoreError as error:
                self._store_error = error
                raise
            self._counts[entry.fate] += 1
            self._counts["missing"] -= 1
            if entry.fate == "failed":
                self._first_failure = self._first_failure or entry
            if entry.fate == "stored":
                so_far = entry.bad_channels if self._always_bad is None else self._always_bad
                self._always_bad = {n: why for n, why in entry.bad_channels.items() if n in so_far}
            self._report(self._n_chunks - self._counts["missing"], self._n_chunks)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._closing.set()
        self._heart.join()
        status, reason = self._verdict(error)
        job, seconds = self._job, time.monotonic() - self._started
        try:
            job.store.put_state(job.run_id, State.now(status, reason))
        except StoreError as unwritten:
            if error is None:
                raise
            log.warning("the run's status could not be stored: %s", unwritten)
        self._tell_of_bad_channels()
        counts = tally(self._counts) + ("" if job.store.keeps_arrays else " (null store)")
        log.info("run %s is %s: %s, in %.1f s", job.run_id, status, counts, seconds)

    def require_no_failures(self) -> None:
        if self._first_failure:
            raise DeltaError(self._failures(self._first_failure))

    def _verdict(self, error: BaseException | None) -> tuple[Status, str | None]:
        if error is not None and not isinstance(error, StoppedError | LinkError):
            return "failed", describe(error)
        if self._first_failure:
            stopped = f"; then {describe(error)}" if error else ""
            return "failed", self._failures(self._first_failure) + stopped
        if error is not None and self._counts["missing"]:
            return "incomplete", describe(error)
        return "complete", None

    def _failures(self, first: Entry) -> str:
        count = f"{self._counts['failed']} of {self._n_chunks} chunks failed"
        return f"{count}; chunk {first.chunk}: {first.reason}"

    def _beat(self) -> None:
        """Lets a reader on another machine tell a live run from one whose processor was killed."""
        while not self._closing.wait(HEARTBEAT_EVERY_S):
            try:
                self._job.store.put_state(self._job.run_id, State.now("running"))
            except StoreError as error:  # the next result to be stored decides what follows
                log.warning("%s", error)

    def _record(self) -> Record:
        shot = self._job.shot
        return Record(
            run_id=self._job.run_id,
            started=time.time(),
            header=shot.header,
            config=self._config_as_run(),
            software=_software(),
            outputs=shot.plan.outputs,
            keeps_arrays=self._job.store.keeps_arrays,
            segments=shot.segments,
            significance=shot.significance,
        )

    def _config_as_run(self) -> dict[str, Any]:
        """The generator may have had another config, as an old stream file's often had."""
        config, streamed = public_config(self._config), self._job.shot.header.settings
        for key, theirs in streamed.items():
            ours = config["source"].get(key)
            # Each site keeps the file in a folder of its own.
            same = Path(ours).name == Path(theirs).name if key == "path" else ours == theirs
            if not same:
                log.warning("the stream was made with source.%s %s, not %s", key, theirs, ours)
        config["source"] |= streamed
        return config

    def _tell_of_bad_channels(self) -> None:
        bad, names = self._always_bad or {}, self._job.shot.header.channels.names
        reasons = ", ".join(sorted({reason for each in bad.values() for reason in each}))
        if len(bad) == len(names):
            log.warning(
                "every channel is bad in every chunk (%s): check source.time_s and "
                "source.offset_window_s, or set source.mask_bad to false",
                reasons,
            )
        elif bad:
            log.info("%d of %d channels are bad in every chunk: %s", len(bad), len(names), reasons)


def _software() -> dict[str, str]:
    found = {
        "delta": delta.__version__,
        "instruction_set": instruction_set(),
        "python": platform.python_version(),
    }
    for library in LIBRARIES:
        try:
            found[library] = version(library)
        except PackageNotFoundError:  # a site's own build may have no metadata
            found[library] = "unknown"
    return found
