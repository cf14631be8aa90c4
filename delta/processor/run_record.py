"""A run's record: what was known when it began."""

import logging
import platform
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from delta.config.loading import public_config
from delta.config.settings import Config
from delta.model.messages import Header
from delta.model.version import __version__
from delta.processor.tasks import Job
from delta.spectral.builds import instruction_set
from delta.storage.record import Record

log = logging.getLogger(__name__)

LIBRARIES = ("numpy", "scipy", "adios2", "mpi4py", "zarr", "pymongo")


def new_record(job: Job, config: Config) -> Record:
    shot = job.shot
    return Record(
        run_id=job.run_id,
        started=time.time(),
        header=shot.header,
        config=_config_as_run(config, shot.header),
        software=_software(),
        outputs=shot.plan.outputs,
        segmenting=shot.segmenting,
        summary=shot.summary.outputs,
        summary_segmenting=shot.summary_segmenting,
        passed=shot.passed,
        keeps_arrays=job.store.keeps_arrays,
    )


def _config_as_run(config: Config, header: Header) -> dict[str, Any]:
    """The generator may have had another config, as an old stream file's often had."""
    document = public_config(config)
    for key, theirs in () if header.timebase.is_live else header.settings.items():
        ours = document["source"].get(key)
        if key in ("path", "positions"):  # each site keeps its files in a folder of its own
            ours, theirs = (Path(v).name if isinstance(v, str) else v for v in (ours, theirs))
        if ours != theirs:
            log.warning("the stream was made with source.%s %s, not %s", key, theirs, ours)
    document["source"] |= header.settings
    return document


def _software() -> dict[str, str]:
    found = {
        "delta": __version__,
        "instruction_set": instruction_set(),
        "python": platform.python_version(),
    }
    for library in LIBRARIES:
        try:
            found[library] = version(library)
        except PackageNotFoundError:  # a site's own build may have no metadata
            found[library] = "unknown"
    return found
