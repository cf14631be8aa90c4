"""The file layout of KSTAR shots up to 35000, as the digitisers recorded them.

Each channel is in /ECEI/ECEI_<device><VVHH>/Voltage, which may be a link to another file.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from delta.errors import InputError
from delta.model.timebase import Span, Timebase
from delta.runtime.hdf5 import read_hdf5
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.file import EceiFile, open_hdf5
from delta.sources.kstar.grid import as_ranges
from delta.sources.kstar.timing import (
    default_offset_window,
    planned_samples,
    recording_spans,
    sample_rate,
)

log = logging.getLogger(__name__)

VOLTS_PER_COUNT = 1e-4
GROUP = "ECEI"


class RecordedFile(EceiFile):
    """An ECEI file as it was recorded, whose times follow from its TriggerTime and SampleRate."""

    volts_per_count = VOLTS_PER_COUNT

    def __init__(
        self, path: Path, file: h5py.File, fallbacks: Mapping[str, Any], resources: ExitStack
    ) -> None:
        self._group = file[GROUP]
        super().__init__(path, self._group, resources)
        self.attributes = Attributes.read(self._group.attrs, fallbacks, path.name)
        self.fs = sample_rate(self.attributes)
        self._linked_files: dict[str, h5py.File | None] = {}

    def spans(self, n_samples: int) -> list[Span]:
        """Return the spans of the first `n_samples` samples, by the file's TriggerTime."""
        return recording_spans(self.attributes.require_numbers("TriggerTime"), self.fs, n_samples)

    def offset_window(self, timebase: Timebase) -> tuple[float, float]:
        """Return the default offset window, and warn if the file may end during the plasma."""
        trigger = self.attributes.numbers("TriggerTime")
        n_planned = planned_samples(trigger, self.fs) or 0
        if len(trigger) == 2 and trigger[0] >= 0 and timebase.n_samples < 0.99 * n_planned:
            log.warning(
                "%s ends before its TriggerTime does, so its last 10 ms may have plasma: "
                "check source.offset_window_s",
                self.path.name,
            )
        return default_offset_window(timebase)

    def _datasets(self, names: Sequence[str]) -> list[Any]:
        """Return each channel's dataset, following links to other files, which must exist."""
        datasets = []
        missing = defaultdict(list)
        for name in names:
            item = self._group
            for key in (f"ECEI_{self.device}{name}", "Voltage"):
                link = item.get(key, getlink=True) if isinstance(item, h5py.Group) else None
                if not isinstance(link, h5py.ExternalLink):
                    item = item.get(key) if link else None
                elif (linked := self._open_linked(link.filename)) is not None:
                    item = linked.get(link.path)
                else:
                    missing[PurePosixPath(link.filename).name].append(name)
                    break
            datasets.append(item)
        if missing:
            listed = "; ".join(f"{file}, with {as_ranges(missing[file])}" for file in missing)
            raise InputError(
                f"linked files are missing ({listed}): copy them beside this one, or leave "
                "their channels out of source.channels"
            )
        return datasets

    def _open_linked(self, target: str) -> h5py.File | None:
        """Return the file that a link names, opened only once, or None if it is missing."""
        if target not in self._linked_files:
            path = next(filter(os.path.isfile, _candidate_paths(self.path, target)), None)
            try:
                self._linked_files[target] = open_hdf5(path, self._resources) if path else None
            except OSError as error:
                raise InputError(
                    f"the linked file {path} cannot be read ({error}): copy it again"
                ) from None
        return self._linked_files[target]


def linked_files(path: Path) -> list[Path]:
    """Return the paths at which the files that this file links to are, or may yet appear."""
    targets = set()
    # Whatever is wrong with the file is reported when it is opened as a source.
    with suppress(OSError, KeyError, RuntimeError), read_hdf5(path, lock=False) as file:
        group = file[GROUP]
        if not isinstance(group, h5py.Group):
            return []
        for key in group:
            link = group.get(key, getlink=True)
            if isinstance(link, h5py.HardLink):
                link = group.get(f"{key}/Voltage", getlink=True)
            if isinstance(link, h5py.ExternalLink):
                targets.add(link.filename)
    paths = (linked for target in sorted(targets) for linked in _candidate_paths(path, target))
    return list(dict.fromkeys(paths))


def _candidate_paths(master: Path, target: str) -> list[Path]:
    """Return the paths at which to look for a link's target, beginning beside the master file.

    A link names the folder in which the shot was recorded, which is usually gone.
    """
    name = PurePosixPath(target).name
    return [master.parent / name, master.resolve().parent / name, master.parent / target]
