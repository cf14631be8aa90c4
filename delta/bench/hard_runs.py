"""The quick way from a hard shot's description to a stored run of it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from delta.bench.inline import read_chunks, run_inline
from delta.config.loading import config_from
from delta.model.messages import ChunkData
from delta.results.run import Run, open_run
from delta.runtime.progress import ProgressCallback
from delta.sources import Source, open_source
from delta.sources.kstar.hard_shots.plasma import write_hard_shot
from delta.sources.kstar.hard_shots.truth import HardShot


def hard_run(
    truth: HardShot,
    folder: Path,
    run_id: str = "run",
    *,
    report: ProgressCallback | None = None,
    **settings: Any,
) -> Run:
    """Simulate a shot, store it under `folder`/runs in this process, and return the open run.

    `settings` are keys of the config. By default the run has its samples, its summary and one
    cheap analysis. The shot's file is removed again. `report` is called after each chunk that is
    simulated, and after each that is stored.
    """
    path = folder / f"{run_id}.h5"
    write_hard_shot(path, truth, report=report)
    return store_shot(path, folder, run_id, report=report, **settings)


def store_shot(
    path: Path,
    folder: Path,
    run_id: str = "run",
    *,
    report: ProgressCallback | None = None,
    **settings: Any,
) -> Run:
    """Store a shot's file as `hard_run` does, and remove it."""
    store = folder.absolute() / "runs"
    defaults = {
        "source": {"kind": "kstar_ecei", "path": str(path.absolute())},
        "storage": {"backend": "local", "path": str(store)},
        "analysis": [{"kind": "auto_power"}],
    }
    config = config_from(defaults | settings, folder)

    def chunks(source: Source) -> Iterator[ChunkData]:
        for index, chunk_data in enumerate(read_chunks(source)):
            yield chunk_data
            if report:
                report(index + 1, source.header.timebase.n_chunks)

    try:
        with open_source(config) as source:
            run_inline(config, source.header, chunks(source), run_id)
    finally:
        path.unlink()
    return open_run(config.storage.uri or store, run_id)
