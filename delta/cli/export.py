"""The `export` command, which writes a part of a stored run as a file for other programs."""

from pathlib import Path
from typing import Any

import click

from delta.cli.common import command, preprocess_option, warnings_in_log
from delta.runtime.stop import stop_on_signals

INTERVAL: dict[str, Any] = {"type": float, "nargs": 2, "metavar": "FROM TO"}


@command
@click.argument("where")
@click.argument("run", required=False)
@click.option("--out", required=True, type=Path, metavar="FILE", help="What to write.")
@click.option(
    "--analysis",
    multiple=True,
    metavar="NAME",
    help="Repeatable. By default, all of the run's analyses.",
)
@click.option("--time-s", multiple=True, help="A time window. Repeatable.", **INTERVAL)
@click.option("--band-hz", help="The band.", **INTERVAL)
@click.option("--ref", metavar="CHANNEL", help="The reference channel.")
@click.option("--cmp", metavar="CHANNEL", help="The other end of a pair.")
@click.option("--pairs", metavar="RULE", help="all, vertical, horizontal or self.")
@click.option("--channels", metavar="RANGE", help="Only these, and pairs among them.")
@click.option("--nfft", type=int, metavar="N", help="Samples in a segment; by default the run's.")
@preprocess_option
def export(
    where: str,
    run: str | None,
    out: Path,
    analysis: tuple[str, ...],
    time_s: tuple[tuple[float, float], ...],
    nfft: int | None,
    **options: Any,
) -> None:
    """Write a part of a run as NetCDF (.nc), for MATLAB (.mat), or as CSV (.csv).

    \b
    --analysis is the name of one of the run's analyses, or:
      samples      as recorded, with their scale and offsets
      signal       normalised and filtered
      spectrogram  of each channel
      average      spectra, coherence, phase and correlation of pairs
      power_map, coherence_map, velocity_map, images (against --ref)
      events       sawteeth, ELMs and other crashes
      summary      each chunk's levels, spectra and bad channels

    --ref and --cmp may be ranges or lists, as in a config.
    """
    with stop_on_signals() as stop, warnings_in_log():
        from delta.results.export import export
        from delta.results.export.request import Request
        from delta.results.parallel import stopped_by
        from delta.results.run import open_run, snapshot_of

        stft = None if nfft is None else {"nfft": nfft}
        request = Request.of(time_s or None, stft=stft, **options)
        with open_run(where, run) as opened, stopped_by(stop):
            export(snapshot_of(opened), out, analysis, request, stop)
    click.echo(out)
