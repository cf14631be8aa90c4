"""The command `reanalyze`, which makes a new run from the samples of a stored one."""

import click

from delta.cli.common import command, config_options, run_id_option
from delta.cli.roles import draw_frames, metrics_option, running_role
from delta.config.loading import ConfigFile


@command
@click.argument("where")
@click.argument("run")
@config_options
@run_id_option
@metrics_option
def reanalyze(
    where: str, run: str, file: ConfigFile, run_id: str | None, metrics: str | None
) -> None:
    """Analyse a stored run's samples again, and print the new run's id.

    WHERE is the folder or the mongodb:// URI that has the run RUN. The config needs no source.

    \b
    Under MPI, the workers read the store themselves:
      mpiexec -n 9 python -m delta reanalyze runs 22289 --config FILE
    """
    from delta.processor.mpi.launch import join_launch

    if not join_launch():
        return
    with running_role(metrics) as stop:
        from delta.processor.reanalysis import role

        config, run_id = role.reanalyze(where, run, file, run_id, stop)
        draw_frames(config, run_id, stop)
        click.echo(run_id)
