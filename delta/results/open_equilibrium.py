"""`delta.open_equilibrium`, which reads G-EQDSK files or EFIT's tree on a server."""

import os
from collections.abc import Sequence
from typing import Any

from delta.config.equilibrium import EfitSettings, EquilibriumSource
from delta.errors import InputError
from delta.physics.equilibrium.series import Equilibrium, maps_of, surfaces_at
from delta.results.arguments import validate_arguments
from delta.results.user_warnings import warn_user
from delta.sources.equilibrium.geqdsk import find_files, read_geqdsk

PathLike = str | os.PathLike[str]
MAX_Q_MISMATCH = 0.1


def open_equilibrium(
    path: PathLike | Sequence[PathLike] | None = None,
    *,
    server: str | None = None,
    shot: int | None = None,
    tree: str = "EFIT01",
) -> Equilibrium:
    """Read a shot's equilibrium, at one time or at several, in any sign convention.

    Parameters
    ----------
    path : str, path-like or list of them, optional
        A G-EQDSK file, a pattern such as "g022289.*", or a list of either. A file's time is that in
        its name, in ms, or else that in its first line.
    server : str, optional
        In place of `path`, the address of an MDSplus server, as in a config.
    shot : int, optional
        The shot to read from that server.
    tree : str, default "EFIT01"
        The tree that has EFIT's results there.

    Returns
    -------
    Equilibrium
        The flux surfaces, all in memory.

    Raises
    ------
    InputError
        If a file is missing, is cut short or is no G-EQDSK file, or if the files are of several
        shots.

    Warns
    -----
    UserWarning
        If the flux and the field do not give the safety factor that the file states.

    Examples
    --------
    >>> equilibrium = delta.open_equilibrium("g022290.000050")
    >>> round(equilibrium.coordinates(2.13, 0.0).q.item(), 1)
    2.0
    """
    if (path is None) == (server is None):
        raise InputError("an equilibrium has one origin: give either a path, or server and shot")
    if server is not None:
        return read_equilibrium(validate_arguments(EfitSettings, server=server, tree=tree), shot)
    paths: Any = [path] if isinstance(path, str | os.PathLike) else path
    try:
        names = [os.fspath(each) for each in paths]
    except TypeError:
        raise InputError(f"{path!r} is no equilibrium: give a G-EQDSK file's path") from None
    return read_equilibrium(names, shot)


def read_equilibrium(source: EquilibriumSource, shot: int | None) -> Equilibrium:
    """Read what a config's `equilibrium` names. Only a server needs the `shot`."""
    if isinstance(source, EfitSettings):
        from delta.sources.equilibrium.efit import read_efit

        if shot is None or shot <= 0:
            raise InputError("no shot is given, and EFIT's tree needs one: give its number")
        equilibrium = Equilibrium(read_efit(source, int(shot)))
    else:
        paths = find_files([source] if isinstance(source, str) else source)
        equilibrium = Equilibrium([read_geqdsk(path) for path in paths])
    maps = maps_of(equilibrium)
    surfaces = surfaces_at(equilibrium, maps[len(maps) // 2].time_s)
    if surfaces.q_mismatch > MAX_Q_MISMATCH:
        warn_user(
            f"the flux and the field of {surfaces.map.name} give a q that is "
            f"{100 * surfaces.q_mismatch:.0f} % off its own: check its units"
        )
    return equilibrium
