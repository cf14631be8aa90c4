"""Reads a profile of the electron temperature against psi_n, from a table in text."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.sources.base import reading
from delta.sources.conventions.units import split_label, squash, stated_unit
from delta.sources.conventions.variables import Variable
from delta.sources.files.formats.text.table import TextFormat

PER_KEV = {"kev": 1.0, "ev": 1e3}
MAX_TE_KEV = 60.0
MAX_PSI_N = 2.0
HEADING = 'give it a heading such as "psi_n, Te (keV)"'


def read_te_profile(path: Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return rising values of psi_n and Te at each in keV, or raise InputError."""
    if not path.is_file():
        raise InputError(f"{path}: no such file: check the path of the Te profile")
    with ExitStack() as resources, reading(str(path)):
        settings = SourceSettings(
            kind="array", path=str(path), axes=["time", "channel"], time=False
        )
        columns = TextFormat().open(path, settings, resources).members.values()
        by_name = {squash(split_label(c.name)[0]): c for c in columns if isinstance(c, Variable)}
        flux = next((by_name[key] for key in ("psin", "psinorm", "psi") if key in by_name), None)
        name = next((key for key in ("te", "tekev", "teev") if key in by_name), None)
        if flux is None or name is None:
            raise InputError(f"it has no columns psi_n and Te of numbers alone: {HEADING}")
        unit = stated_unit(by_name[name].name, by_name[name].attrs).lower() or name[2:]
        if unit not in PER_KEV:
            raise InputError(f"Te is in neither keV nor eV: {HEADING}")
        psi_n, te_kev = flux.load().astype(float), by_name[name].load() / PER_KEV[unit]
        if not ((psi_n >= 0) & (psi_n <= MAX_PSI_N) & (te_kev >= 0) & (te_kev <= MAX_TE_KEV)).all():
            raise InputError(
                f"psi_n must lie from 0 to {MAX_PSI_N:g}, and Te from 0 to {MAX_TE_KEV:g} keV: "
                "check the units, and fill in any empty cell"
            )
    order = np.argsort(psi_n)
    return psi_n[order], te_kev[order]
