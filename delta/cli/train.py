"""The `train` command, which fits a model of novelty for `triage`."""

from pathlib import Path

import click

from delta.cli.common import command, print_table, warnings_in_log
from delta.model.formatting import format_chunk_count, format_count
from delta.runtime.files import require_writable_file
from delta.runtime.stop import stop_on_signals


@command
@click.argument("where")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--out", required=True, type=Path, metavar="FILE", help="The model's .npz file.")
def train(where: str, runs: tuple[str, ...], out: Path) -> None:
    """Fit a model of novelty to stored runs, by default the latest 100 of one kind.

    WHERE is a folder or a mongodb:// URI. Use the model with triage: {score: {model: FILE}}.
    """
    require_writable_file(out)
    with stop_on_signals() as stop, warnings_in_log():
        from delta.results import training
        from delta.results.run import locate_run

        location, named = locate_run(where, None)
        model = training.train(str(location), [named] if named else runs, stop)
        model.save(out)
    fitted, signals = model.training, model.training.signals
    channels = format_count(len(signals.channels), "channel")
    print_table(
        [
            ("model", f"{out}: a mixture of {format_count(len(model.weights), 'Gaussian')}"),
            ("fitted to", f"{format_chunk_count(fitted.n_chunks)} of {', '.join(fitted.runs)}"),
            ("suits", f"{channels} at {signals.fs / 1e3:g} kHz, in chunks of {signals.chunk_size}"),
        ]
    )
