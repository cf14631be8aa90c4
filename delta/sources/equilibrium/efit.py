"""Reads EFIT's equilibria of a shot from an MDSplus server."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.config.equilibrium import EfitSettings
from delta.config.server_settings import Address
from delta.errors import InputError, ServerError
from delta.model.flux_map import FluxMap
from delta.sources.conventions.units import TIME_UNITS, find_unit
from delta.sources.mdsplus.session import DroppedError, EvaluationError, Pulse, Session
from delta.sources.mdsplus.signals import Signal, ask_status
from delta.sources.mdsplus.version import fingerprint

log = logging.getLogger(__name__)

NODES = ("gtime", "psirz", "r", "z", "ssimag", "ssibry", "rmaxis", "zmaxis", "fpol", "qpsi")
TIMEOUT_S = 60.0
# Under --watch, a shot waits while the server is asked for its version.
POLL_TIMEOUT_S = 3.0


def read_efit(settings: EfitSettings, shot: int) -> list[FluxMap]:
    """Return each time of a shot at which EFIT has found a plasma."""
    name = f"{settings.tree} of shot {shot}"
    with _open_tree(settings, shot, TIMEOUT_S) as session:
        values = {node: _ask(session, node, name) for node in NODES}
        stated = find_unit(str(session.get("units_of(\\gtime)")), TIME_UNITS)
    # The real-time trees count seconds, and the others milliseconds.
    unit = stated or TIME_UNITS["s" if settings.tree.upper().startswith("EFITRT") else "ms"]
    times = np.atleast_1d(values.pop("gtime")).astype(str).astype(float) / unit.per_si
    R, z = (np.atleast_2d(values.pop(node))[0] for node in ("r", "z"))
    try:
        rows = {node: each.reshape(len(times), -1) for node, each in values.items()}
        psi = rows["psirz"].reshape(len(times), len(z), len(R))
    except ValueError:
        raise InputError(f"the nodes of {name} differ in size: wait until it is written") from None
    maps, faults = [], []
    for i, time_s in enumerate(times.tolist()):
        try:
            maps.append(
                FluxMap.of(
                    f"{settings.tree} at {time_s:g} s",
                    shot,
                    time_s,
                    R=R,
                    z=z,
                    psi=psi[i].T,
                    psi_range=(rows["ssimag"][i, 0], rows["ssibry"][i, 0]),
                    axis=(rows["rmaxis"][i, 0], rows["zmaxis"][i, 0]),
                    F=rows["fpol"][i],
                    q=rows["qpsi"][i],
                )
            )
        except InputError as error:
            faults.append(f"at {time_s:g} s {error}")
    if not maps:
        raise InputError(f"{name} has no usable time; {faults[0]}")
    if faults:
        log.warning("%d times of %s are left out; %s", len(faults), name, faults[0])
    return maps


def efit_version(settings: EfitSettings, shot: int) -> str | None:
    """Return a fingerprint that changes when EFIT is run again, or None if it has not been run."""
    with _open_tree(settings, shot, POLL_TIMEOUT_S) as session:
        statuses = ask_status(session, [Signal(node, f"\\{node}") for node in NODES])
    return None if any(status.absence for status in statuses) else fingerprint(statuses)


@contextmanager
def _open_tree(settings: EfitSettings, shot: int, timeout_s: float) -> Iterator[Session]:
    try:
        with closing(Session(Address.parse(settings.server), timeout_s)) as session:
            session.open(Pulse(settings.tree.upper(), shot), "equilibrium")
            yield session
    except DroppedError as error:
        raise ServerError(
            f"the MDSplus server {settings.server} has no answer ({error}): check its address"
        ) from None


def _ask(session: Session, node: str, name: str) -> NDArray[Any]:
    try:
        values = np.asarray(session.get(f"data(\\{node})"))
    except EvaluationError as error:
        raise InputError(
            f"{name} has no \\{node} ({error}): wait for EFIT, or check the tree"
        ) from None
    if values.dtype.kind not in "iuf" or not values.size:
        raise InputError(f"\\{node} in {name} has no numbers: wait for EFIT, or check the tree")
    return values
