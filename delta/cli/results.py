"""The commands that list and check stored runs: `runs`, `status` and `verify`."""

import json
from contextlib import closing

import click

from delta.cli.common import command, json_option, print_table, printable, warnings_in_log
from delta.errors import DamageError
from delta.runtime.stop import stop_on_signals


@command
@click.argument("where")
@click.option(
    "--mode-hz",
    type=float,
    nargs=2,
    metavar="FROM TO",
    help="Only runs with a mode that was ever in this band.",
)
@click.option("--event", metavar="KIND", help="Only runs with a sawtooth, an elm or a crash.")
@json_option
def runs(where: str, mode_hz: tuple[float, float] | None, event: str | None, as_json: bool) -> None:
    """List the runs in a folder or at a mongodb:// URI, with their modes and events."""
    from delta.results.run_list import RUN_COLUMNS, run_row, select_runs

    with warnings_in_log():
        summaries, _ = select_runs(where, mode_hz, event)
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

    with warnings_in_log(), open_run(where, run) as opened:
        if as_json:
            click.echo(json.dumps(summarise(opened, with_ledger=True), indent=2))
        else:
            print_table(status_rows(opened))


@command
@click.argument("where")
@click.argument("run", required=False)
def verify(where: str, run: str | None) -> None:
    """Check that a run reads back as it was written, by default every run.

    WHERE is a folder or a mongodb:// URI. Exit status: 0 if all is intact, 1 if anything is not.
    """
    with stop_on_signals() as stop:
        from delta.results.parallel import stopped_by
        from delta.results.run import locate_run, require_runs
        from delta.results.verify import verify_run
        from delta.storage import store_at

        location, run = locate_run(where, run)
        n_faulty = 0
        with closing(store_at(location)) as store, stopped_by(stop):
            all_ids = require_runs(store, run)
            run_ids = [run] if run else all_ids
            for run_id in run_ids:
                stop.check()
                headline, parts, remedy = verify_run(store, run_id)
                click.echo(printable(f"run {run_id}: {headline}"))
                for part in parts:
                    click.echo(printable(f"  {part}"))
                if remedy:
                    click.echo(printable(f"  remedy: {remedy}"))
                    n_faulty += 1
    if n_faulty:
        which = f"{n_faulty} of {len(run_ids)} runs" if len(run_ids) > 1 else f"run {run_ids[0]}"
        raise DamageError(f"{which} did not read back as written: see the remedy above")
