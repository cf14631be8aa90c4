"""The file layout of KSTAR shots after 35000, which are exported from MDSplus.

The times are in /TIME, and each channel is in /ECEI_<device><VVHH>.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.timebase import Span, Timebase, first_samples
from delta.sources.conventions import time_axis
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.file import EceiFile
from delta.sources.kstar.grid import COLUMNS, ROWS, channel_name
from delta.sources.kstar.positions import RADIUS_RANGE_M, is_plausible

log = logging.getLogger(__name__)

TIME = "TIME"
OFFSET_WINDOW_S = (-0.08, -0.02)


class ExportedFile(EceiFile):
    """An ECEI file that was exported from MDSplus, with a time axis and samples in microvolts."""

    volts_per_count = 1e-6

    def __init__(
        self, path: Path, file: h5py.File, fallbacks: Mapping[str, Any], resources: ExitStack
    ) -> None:
        super().__init__(path, file, resources)
        self._file = file
        time = file.get(TIME)
        device_node = file.get(self.device, file.get(f"ECEI_{self.device}"))
        stored = {} if device_node is None else device_node.attrs
        self.attributes = Attributes.read(stored, fallbacks, path.name, rate_unit_hz=1)
        if not isinstance(time, h5py.Dataset) or time.ndim != 1 or time.dtype.kind != "f":
            raise InputError(f"{TIME} is not a list of times in seconds: export the shot again")
        if len(time) < 2:
            raise InputError(f"{TIME} has {len(time)} samples: export the shot again")
        stated_fs = self.attributes.number("SampleRate")
        self.fs = stated_fs
        spans = time_axis.split_at_pauses(time, stated_fs) if stated_fs > 0 else None
        if not spans:
            try:
                self.fs, start_s = time_axis.fit_rate_and_start(time, None, TIME)
            except InputError as error:
                raise InputError(f"{error}; one with pauses needs its right SampleRate") from None
            spans = [Span(0, len(time), start_s)]
            if not np.isnan(stated_fs):
                message = "%s has SampleRate %.9g, but its %s runs at %.9g Hz, which stands"
                log.warning(message, path.name, stated_fs, TIME, self.fs)
        self._spans = spans
        self._n_times = len(time)

    def spans(self, n_samples: int) -> list[Span]:
        """Return the spans of the first `n_samples` samples, by the file's time axis."""
        if n_samples > self._n_times and len(self._spans) > 1:
            raise InputError(
                f"{TIME} has {self._n_times} of the {n_samples} samples: export the shot again"
            )
        if len(self._spans) == 1:  # Without gaps, surplus samples have only one possible time.
            return [Span(0, n_samples, self._spans[0].start_s)]
        return first_samples(self._spans, n_samples)

    def offset_window(self, timebase: Timebase) -> tuple[float, float]:
        """Return the fixed window before the plasma that this layout uses, in seconds."""
        return OFFSET_WINDOW_S

    def _datasets(self, names: Sequence[str]) -> list[Any]:
        return [self._channel(name) for name in names]

    def _channel(self, name: str) -> Any:
        return self._file.get(f"ECEI_{self.device}{name}")

    def _positions(self, shot: int | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the positions that the file stores, and computed ones for channels without."""
        R, z = map(np.array, super()._positions(shot))
        for cell in np.ndindex(ROWS, COLUMNS):
            dataset = self._channel(channel_name(*cell))
            if dataset is not None:
                attributes = Attributes.read(dataset.attrs, {}, self.path.name)
                radius, height = map(attributes.number, ("RPOS", "ZPOS"))
                if is_plausible(radius) and abs(height) < RADIUS_RANGE_M[1]:
                    R[cell] = radius
                    z[cell] = height
        return R, z
