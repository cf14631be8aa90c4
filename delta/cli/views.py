"""Commands that show a stored run, or take its results away."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from delta.cli.common import Function, command
from delta.errors import StoppedError
from delta.runtime.progress import ProgressCallback, progress
from delta.runtime.stop import stop_on_signals

if TYPE_CHECKING:
    from delta.results.snapshot import RunSnapshot
    from delta.view.context import ViewContext

DEFAULT_PORT = 8050


def of_a_run(function: Function) -> Function:
    """The arguments and options that all of them but `serve` share."""
    two: dict[str, Any] = {"type": float, "nargs": 2, "metavar": "FROM TO"}
    for decorator in (
        click.option("--cmp", metavar="CHANNEL", help="The other end of a pair."),
        click.option("--ref", metavar="CHANNEL", help="The reference channel."),
        click.option("--band-hz", help="The band.", **two),
        click.option("--time-s", help="The time window.", **two),
        click.option("--out", required=True, type=Path, metavar="FILE", help="What to write."),
        click.argument("run", required=False),
        click.argument("where"),
    ):
        function = decorator(function)
    return function


@contextmanager
def _opened(
    where: str, run: str | None, doing: str
) -> Iterator[tuple["RunSnapshot", ProgressCallback]]:
    with stop_on_signals() as stop, progress(doing, unit=None) as report:
        from delta.results.run import open_run, snapshot_of

        with open_run(where, run) as opened:
            yield snapshot_of(opened), stop.checking(report)


def _scene(stored: "RunSnapshot", chosen: dict[str, Any]) -> "ViewContext":
    from delta.results.arguments import validate_arguments
    from delta.view.context import ViewContext, ViewOptions

    return ViewContext(stored, validate_arguments(ViewOptions, **chosen))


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
    help="Whoever can reach it can see every run.",
)
def serve(where: str, port: int, host: str) -> None:
    """Serve a dashboard of the runs in a folder or at a mongodb:// URI."""
    with stop_on_signals() as stop, suppress(StoppedError):
        from delta.dashboard.server import serve

        serve(where, host, port, stop, click.echo)


@command
@of_a_run
def report(where: str, run: str | None, out: Path, **chosen: Any) -> None:
    """Write one HTML file on a run, by default the latest.

    Its maps show the strongest mode, unless a window or a band is given.
    """
    with _opened(where, run, "drawn") as (stored, tell):
        from delta.view.report import write_report

        write_report(_scene(stored, chosen), out, tell)
    click.echo(out)


@command
@of_a_run
@click.option("--view", default="spectrogram", show_default=True, metavar="NAME", help="See below.")
@click.option("--channel", metavar="CHANNEL", help="The spectrogram's, in place of the mean.")
@click.option("--analysis", metavar="NAME", help="For the views result and movie.")
@click.option("--at-s", type=float, metavar="TIME", help="Of one frame of the movie.")
@click.option("--every", type=click.IntRange(1), metavar="N", help="Samples to a frame.")
@click.option("--fill", is_flag=True, help="Fill in the movie's bad channels.")
def plot(
    where: str, run: str | None, out: Path, view: str, every: int | None, **chosen: Any
) -> None:
    """Write a view of a run as .png, .pdf or .svg; the movie also as .gif, or into a folder.

    \b
    A view is the name of one of the run's analyses, or:
      spectrogram, traces, window_traces, modes, fates, bad_channels, movie, result
      maps: power_map, coherence_map, velocity_map,
            coherence_image, phase_image, correlation_image
      pair: pair_power, pair_coherence, pair_phase, pair_correlation
      timing: queue, stft, ranks
    """
    with _opened(where, run, "drawn") as (stored, tell):
        from delta.view.image_files import write_view

        write_view(_scene(stored, chosen), view, out, every, tell)
    click.echo(out)


@command
@of_a_run
@click.option("--analysis", multiple=True, metavar="NAME", help="Repeatable. By default, all.")
@click.option("--pairs", metavar="RULE", help="all, vertical, horizontal or self.")
@click.option("--channels", metavar="RANGE", help="Only these, and pairs among them.")
def export(
    where: str, run: str | None, out: Path, analysis: tuple[str, ...], **chosen: Any
) -> None:
    """Write a selection of a run as NetCDF (.nc), or a small one as CSV (.csv).

    --ref and --cmp may be ranges or lists, as in a config.
    """
    with _opened(where, run, "written") as (stored, tell):
        from delta.config.analyses import AnalysisSettings
        from delta.results.arguments import validate_arguments
        from delta.results.export import export

        settings = validate_arguments(AnalysisSettings, kind="", **chosen)
        export(stored.with_arrays(), out, analysis, settings, tell)
    click.echo(out)
