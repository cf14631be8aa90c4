"""The commands that list stored runs and their chunks: `runs` and `status`."""

import json

import click

from delta.cli.common import command, json_option, print_table


@command
@click.argument("where")
@json_option
def runs(where: str, as_json: bool) -> None:
    """List the runs in a folder or at a mongodb:// URI."""
    from delta.results.listing import RUN_COLUMNS, list_runs, run_row

    summaries = list_runs(where)
    if as_json:
        click.echo(json.dumps(summaries, indent=2))
    else:
        print_table([RUN_COLUMNS, *map(run_row, summaries)])


@command
@click.argument("where")
@click.argument("run", required=False)
@json_option
def status(where: str, run: str | None, as_json: bool) -> None:
    """Show the fate of each chunk of a run, by default the latest."""
    from delta.results.listing import status_rows, summarise
    from delta.results.run import open_run

    with open_run(where, run) as opened:
        if as_json:
            click.echo(json.dumps(summarise(opened, with_ledger=True), indent=2))
        else:
            print_table(status_rows(opened))
