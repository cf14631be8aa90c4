"""The command `attach`, which keeps an equilibrium with a stored run."""

import logging
from contextlib import closing

import click

from delta.cli.common import command, warnings_in_log
from delta.errors import InputError
from delta.runtime.stop import stop_on_signals

log = logging.getLogger(__name__)


@command
@click.argument("where")
@click.argument("run")
@click.argument("more_files", nargs=-1, metavar="")
@click.option(
    "--equilibrium",
    "files",
    multiple=True,
    metavar="FILE...",
    help="G-EQDSK files or patterns, one file for each time.",
)
@click.option("--server", metavar="ADDRESS", help="In place of files, an MDSplus server with EFIT.")
@click.option("--tree", default="EFIT01", show_default=True, help="EFIT's tree on that server.")
@click.option(
    "--correct-positions",
    is_flag=True,
    help="Move ECE channels to the resonance in the total field.",
)
@click.option(
    "--te-profile", metavar="FILE", help="A table of psi_n and Te, for the relativistic shift too."
)
def attach(
    where: str,
    run: str,
    more_files: tuple[str, ...],
    files: tuple[str, ...],
    server: str | None,
    tree: str,
    correct_positions: bool,
    te_profile: str | None,
) -> None:
    """Keep an equilibrium with a run, in place of any that it has.

    WHERE is the folder or the mongodb:// URI that has the run RUN. Its modes and events are then
    found again, with their surfaces.
    """
    if bool(files) == bool(server) or (more_files and not files):
        raise InputError("an equilibrium has one origin: give --equilibrium FILE..., or --server")
    if te_profile and not correct_positions:
        raise InputError("--te-profile is for correcting positions: add --correct-positions")
    with stop_on_signals() as stop, warnings_in_log():
        from delta.results.attach import attach_equilibrium
        from delta.results.derive import derive_documents
        from delta.results.open_equilibrium import open_equilibrium
        from delta.results.parallel import stopped_by
        from delta.results.run import require_runs
        from delta.storage import store_at

        with closing(store_at(where)) as store, stopped_by(stop):
            require_runs(store, run)
            shot = store.record(run).header.shot
            paths = [*files, *more_files] or None
            equilibrium = open_equilibrium(paths, server=server, shot=shot, tree=tree)
            done, remarks = attach_equilibrium(
                store, run, equilibrium, correct_positions=correct_positions, te_profile=te_profile
            )
            for remark in remarks:
                log.warning("%s", remark)
            click.echo(f"Run {run}: {done}.")
            if found := derive_documents(store, run, should_detect=True):
                click.echo(f"Found {found}.")
