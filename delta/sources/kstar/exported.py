"""The layout of shots after 35000, as exported from MDSplus: /TIME and /ECEI_<device><VVHH>."""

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
from delta.sources.files import time_axis
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.file import EceiFile
from delta.sources.kstar.grid import COLUMNS, ROWS, channel_name
from delta.sources.kstar.positions import RADII_M, is_plausible

log = logging.getLogger(__name__)

TIME = "TIME"
OFFSET_WINDOW_S = (-0.08, -0.02)


class ExportedFile(EceiFile):
    volts_per_count = 1e-6

    def __init__(
        self, path: Path, file: h5py.File, stand_ins: Mapping[str, Any], resources: ExitStack
    ) -> None:
        super().__init__(path, file, resources)
        self._file, time = file, file.get(TIME)
        about = file.get(self.device, file.get(f"ECEI_{self.device}"))
        stored = {} if about is None else about.attrs
        self.attributes = Attributes.read(stored, stand_ins, path.name, rate_unit_hz=1)
        if not isinstance(time, h5py.Dataset) or time.ndim != 1 or time.dtype.kind != "f":
            raise InputError(f"{TIME} is not a list of times in seconds: export the shot again")
        if len(time) < 2:
            raise InputError(f"{TIME} has {len(time)} samples: export the shot again")
        self.fs = self.attributes.number("SampleRate")
        if not (self.fs > 0 and (spans := time_axis.spans_at(time, self.fs))):
            try:
                stated, (self.fs, start_s) = self.fs, time_axis.even_rate(time, None, TIME)
            except InputError as error:
                raise InputError(f"{error}; one with pauses needs its right SampleRate") from None
            spans = [Span(0, len(time), start_s)]
            if not np.isnan(stated):
                log.warning(
                    "%s has SampleRate %.9g, but its %s runs at %.9g Hz, which stands",
                    *(path.name, stated, TIME, self.fs),
                )
        self._spans, self._n_times = spans, len(time)

    def spans(self, n_samples: int) -> list[Span]:
        if n_samples > self._n_times and len(self._spans) > 1:
            raise InputError(
                f"{TIME} has {self._n_times} of the {n_samples} samples: export the shot again"
            )
        if len(self._spans) == 1:  # without gaps, surplus samples have only one possible time
            return [Span(0, n_samples, self._spans[0].start_s)]
        return first_samples(self._spans, n_samples)

    def offset_window(self, timebase: Timebase) -> tuple[float, float]:
        return OFFSET_WINDOW_S

    def _datasets(self, names: Sequence[str]) -> list[Any]:
        return [self._channel(name) for name in names]

    def _channel(self, name: str) -> Any:
        return self._file.get(f"ECEI_{self.device}{name}")

    def _positions(self, shot: int | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The file's own, and traced rays for a channel that has none."""
        R, z = map(np.array, super()._positions(shot))
        for place in np.ndindex(ROWS, COLUMNS):
            if (dataset := self._channel(channel_name(*place))) is not None:
                own = Attributes.read(dataset.attrs, {}, self.path.name)
                if is_plausible(own.number("RPOS")) and abs(own.number("ZPOS")) < RADII_M[1]:
                    R[place], z[place] = own.number("RPOS"), own.number("ZPOS")
        return R, z
