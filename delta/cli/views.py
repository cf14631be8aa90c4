"""The commands that show a stored run: `serve`, `report` and `plot`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from delta.cli.common import Function, command, preprocess_option, warnings_in_log
from delta.errors import StoppedError
from delta.runtime.progress import ProgressCallback, progress
from delta.runtime.stop import stop_on_signals

if TYPE_CHECKING:
    from delta.results.snapshot import RunSnapshot
    from delta.view.context import ViewContext

DEFAULT_PORT = 8050


def run_options(function: Function) -> Function:
    """Add the arguments and options that select a run, a part of it, and an output file."""
    interval: dict[str, Any] = {"type": float, "nargs": 2, "metavar": "FROM TO"}
    for decorator in (
        click.option("--cmp", metavar="CHANNEL", help="The other end of a pair."),
        click.option("--ref", metavar="CHANNEL", help="The reference channel."),
        click.option("--band-hz", help="The band.", **interval),
        click.option("--time-s", help="The time window.", **interval),
        click.option("--out", required=True, type=Path, metavar="FILE", help="What to write."),
        click.argument("run", required=False),
        click.argument("where"),
    ):
        function = decorator(function)
    return function


@contextmanager
def _open_snapshot(
    where: str, run: str | None, label: str
) -> Iterator[tuple["RunSnapshot", ProgressCallback]]:
    """Yield a snapshot of a run, and a progress callback that raises after a stop signal.

    The progress shows from the first call on, since a long question before that shows its own.
    """
    with stop_on_signals() as stop, warnings_in_log(), ExitStack() as stack:
        from delta.results.parallel import stopped_by, without_progress
        from delta.results.run import open_run, snapshot_of

        @cache
        def display() -> ProgressCallback:
            stack.enter_context(without_progress())
            return stack.enter_context(progress(label, unit=None))

        with open_run(where, run) as opened, stopped_by(stop):
            yield snapshot_of(opened), stop.checking(lambda done, total: display()(done, total))


def _view_context(snapshot: "RunSnapshot", options: dict[str, Any]) -> "ViewContext":
    from delta.results.arguments import validate_arguments
    from delta.view.context import ViewContext, ViewOptions

    return ViewContext(snapshot, validate_arguments(ViewOptions, **options))


@command
@click.argument("where")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    metavar="N",
    help="With 0, any free one.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Without a password, whoever can reach it can see every run.",
)
@click.option(
    "--password-file",
    metavar="FILE",
    help="Ask for the password in this file. The default is DELTA_PASSWORD, if that is set.",
)
def serve(where: str, port: int, host: str, password_file: str | None) -> None:
    """Serve a dashboard of the runs in a folder or at a mongodb:// URI."""
    with stop_on_signals() as stop, suppress(StoppedError):
        from delta.dashboard.server import serve

        serve(where, host, port, stop, click.echo, password_file)


@command
@run_options
def report(where: str, run: str | None, out: Path, **options: Any) -> None:
    """Write one HTML file on a run, by default the latest.

    Its maps show the strongest mode, unless a window or a band is given.
    """
    with _open_snapshot(where, run, "drawn") as (snapshot, report_progress):
        from delta.view.report import write_report

        write_report(_view_context(snapshot, options), out, report_progress)
    click.echo(out)


@command
@run_options
@click.option("--view", default="spectrogram", show_default=True, metavar="NAME", help="See below.")
@click.option(
    "--channel", metavar="CHANNEL", help="The spectrogram's channel; by default the mean."
)
@click.option("--analysis", metavar="NAME", help="For the views result and movie.")
@click.option("--at-s", type=float, metavar="TIME", help="The time of one frame of the movie.")
@click.option("--every", type=click.IntRange(1), metavar="N", help="Samples to a frame.")
@click.option("--fill", is_flag=True, help="Fill in the movie's bad channels.")
@click.option("--overlay", is_flag=True, help="Draw the tracks of the modes, or the events.")
@click.option("--psi-n", is_flag=True, help="Draw a map as a profile against psi_n.")
@click.option("--nfft", type=int, metavar="N", help="Samples in a segment; by default, what suits.")
@preprocess_option
@click.option(
    "--colour-limits",
    type=float,
    nargs=2,
    metavar="LOW HIGH",
    help="The ends of the colour bar, in its unit: dB for a spectrogram.",
)
def plot(
    where: str,
    run: str | None,
    out: Path,
    view: str,
    every: int | None,
    colour_limits: tuple[float, float] | None,
    **options: Any,
) -> None:
    """Write a view of a run as .png, .pdf or .svg; the movie also as .gif, or into a folder.

    A time axis zooms to --time-s, and a frequency axis to --band-hz.

    \b
    A view is the name of one of the run's analyses, or:
      spectrogram, traces, window_traces, modes, fates, bad_channels, movie, result
      mode_structure, n_spectrogram, other_runs, scores
      maps: power_map, coherence_map, velocity_map,
            coherence_image, phase_image, correlation_image
      pair: pair_power, pair_coherence, pair_phase, pair_correlation
      timing: queue, stft, ranks
    """
    with _open_snapshot(where, run, "drawn") as (snapshot, report_progress):
        from delta.view.image_files import write_view

        context = _view_context(snapshot, options)
        write_view(context, view, out, every, report_progress, colour_limits)
    click.echo(out)
