"""Makes the record of a new run: its header, config, outputs and software versions."""

import logging
import platform
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from delta.config.loading import public_config
from delta.config.settings import Config
from delta.config.source_settings import CONNECTION_KEYS, with_later_keys
from delta.model.messages import Header
from delta.model.version import __version__
from delta.processor.job import Job
from delta.spectral.builds import instruction_set
from delta.storage.record import Record

log = logging.getLogger(__name__)

LIBRARIES = ("numpy", "scipy", "adios2", "mpi4py", "zarr", "pymongo")


def new_record(job: Job, config: Config) -> Record:
    """Return the record of a run that begins now."""
    shot = job.shot
    return Record(
        run_id=job.run_id,
        started=time.time(),
        header=shot.header,
        config=_config_as_run(config, shot.header),
        software=_software_versions(),
        outputs=shot.plan.outputs,
        segmenting=shot.segmenting,
        summary=shot.summary.outputs,
        summary_segmenting=shot.summary_segmenting,
        passed=shot.power_response,
        keeps_arrays=job.store.keeps_arrays,
        samples=job.samples,
    )


def _config_as_run(config: Config, header: Header) -> dict[str, Any]:
    """Return the config without secrets, and with the `source` keys that the generator used.

    The generator may have had another config, as is usual for an old stream file. Each difference
    is logged.
    """
    document = public_config(config)
    settings_to_compare = {} if header.timebase.is_live else header.settings
    for key, theirs in settings_to_compare.items():
        ours = document["source"].get(key)
        if key in ("path", "positions"):  # Each site keeps its files in a folder of its own.
            ours = without_folder(ours)
            theirs = without_folder(theirs)
        if ours != theirs:
            log.warning("the stream was made with source.%s %s, not %s", key, theirs, ours)
    if header.settings:
        document["source"] |= with_later_keys(header.settings)
    if not document["source"]["server"]:  # The generator has had a source of another kind.
        for key in CONNECTION_KEYS:
            del document["source"][key]
    return document


def without_folder(path: object) -> object:
    """Return the file name of a path. Any value that is not text is returned as it is."""
    return Path(path).name if isinstance(path, str) else path


def _software_versions() -> dict[str, str]:
    versions = {
        "delta": __version__,
        "instruction_set": instruction_set(),
        "python": platform.python_version(),
    }
    for library in LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:  # A site's own build may have no metadata.
            versions[library] = "unknown"
    return versions
