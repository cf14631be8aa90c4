"""The layout of shots up to 35000: /ECEI/ECEI_<device><VVHH>/Voltage."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from delta.errors import InputError
from delta.model.timebase import Span, Timebase
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.file import EceiFile, open_hdf5
from delta.sources.kstar.grid import as_ranges
from delta.sources.kstar.timing import default_offset_window, recording_spans, sample_rate

log = logging.getLogger(__name__)

VOLTS_PER_COUNT = 1e-4
GROUP = "ECEI"


class RecordedFile(EceiFile):
    volts_per_count = VOLTS_PER_COUNT

    def __init__(
        self, path: Path, file: h5py.File, stand_ins: Mapping[str, Any], resources: ExitStack
    ) -> None:
        self._group = file[GROUP]
        super().__init__(path, self._group, resources)
        self.attributes = Attributes.read(self._group.attrs, stand_ins, path.name)
        self.fs = sample_rate(self.attributes)
        self._siblings: dict[str, h5py.File | None] = {}

    def spans(self, n_samples: int) -> list[Span]:
        return recording_spans(self.attributes.required("TriggerTime"), self.fs, n_samples)

    def offset_window(self, timebase: Timebase) -> tuple[float, float]:
        trigger = self.attributes.numbers("TriggerTime")
        if len(trigger) == 2 and trigger[0] >= 0 and timebase.n_samples < 0.99 * self._n_planned():
            log.warning(
                "%s ends before its TriggerTime does, so its last 10 ms may have plasma: "
                "check source.offset_window_s",
                self.path.name,
            )
        return default_offset_window(timebase)

    def common_length(self, names: Sequence[str], voltages: Sequence[h5py.Dataset]) -> int:
        n_samples = super().common_length(names, voltages)
        if n_samples > 1.1 * self._n_planned():
            log.warning(
                "%s has %d samples, and its TriggerTime and SampleRate allow %d: check the rate",
                *(self.path.name, n_samples, self._n_planned()),
            )
        return n_samples

    def _n_planned(self) -> float:
        trigger = self.attributes.numbers("TriggerTime")
        return (trigger[-1] - trigger[0]) * self.fs if len(trigger) > 1 else math.inf

    def _datasets(self, names: Sequence[str]) -> list[Any]:
        datasets, missing = [], defaultdict(list)
        for name in names:
            item = self._group
            for key in (f"ECEI_{self.device}{name}", "Voltage"):
                link = item.get(key, getlink=True) if isinstance(item, h5py.Group) else None
                if not isinstance(link, h5py.ExternalLink):
                    item = link and item.get(key)
                elif (sibling := self._sibling(link.filename)) is not None:
                    item = sibling.get(link.path)
                else:
                    missing[PurePosixPath(link.filename).name].append(name)
                    break
            datasets.append(item)
        if missing:
            listed = "; ".join(f"{file}, with {as_ranges(held)}" for file, held in missing.items())
            raise InputError(
                f"linked files are missing ({listed}): copy them beside this one, or leave "
                "their channels out of source.channels"
            )
        return datasets

    def _sibling(self, target: str) -> h5py.File | None:
        if target not in self._siblings:
            places = _places(self.path, target)
            path = next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113  (never raises)
            try:
                self._siblings[target] = path and open_hdf5(path, self._resources)
            except OSError as error:
                raise InputError(
                    f"the linked file {path} cannot be read ({error}): copy it again"
                ) from None
        return self._siblings[target]


def linked_files(path: Path) -> list[Path]:
    """Where the files that a master file links to are, or should come. Any other file has none."""
    targets = set()
    # Whatever is wrong with it is said when it is opened as a source.
    with suppress(OSError, KeyError, RuntimeError), h5py.File(path, locking=False) as file:
        group = file[GROUP]
        for key in group if isinstance(group, h5py.Group) else ():
            link = group.get(key, getlink=True)
            if isinstance(link, h5py.HardLink):
                link = group.get(f"{key}/Voltage", getlink=True)
            if isinstance(link, h5py.ExternalLink):
                targets.add(link.filename)
    return list(dict.fromkeys(place for each in sorted(targets) for place in _places(path, each)))


def _places(master: Path, target: str) -> list[Path]:
    """Links name the folder in which the shot was recorded, which is usually gone."""
    name, folders = PurePosixPath(target).name, (master.parent, master.resolve().parent)
    return [*(folder / name for folder in folders), master.parent / target]
