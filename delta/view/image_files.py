"""Views as files."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from math import ceil
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from delta.config.settings import Config
from delta.errors import InputError
from delta.results.run import Run, snapshot_of
from delta.runtime.files import atomic_output
from delta.runtime.progress import ProgressCallback, progress
from delta.runtime.stop import Stop
from delta.storage import store_for
from delta.view.context import ViewContext, ViewOptions
from delta.view.matplotlib_figure import figure_of
from delta.view.movie import Movie
from delta.view.panels import GREY, Panel
from delta.view.plot import panels_of

log = logging.getLogger(__name__)

STILLS = (".png", ".pdf", ".svg")
DPI, MOVIE_DPI, FRAME_MS = 150, 100, 100
DEFAULT_FRAMES, MAX_GIF_FRAMES, MAX_FRAMES = 200, 1000, 100_000


def write_view(
    scene: ViewContext, view: str, path: Path, every: int | None, report: ProgressCallback
) -> None:
    """The path's ending gives the format. Without one, it is a folder for the movie's frames."""
    suffix = path.suffix.lower()
    if view == "movie" and (suffix in ("", ".gif") or path.is_dir()):
        _write_movie(Movie.of(scene), path, every, report, is_gif=suffix == ".gif")
        return
    if suffix not in STILLS:
        others = ", .gif or a folder" if view == "movie" else ""
        raise InputError(f"{path} has no known ending for {view}: use {', '.join(STILLS)}{others}")
    figure = _signed(panels_of(scene, view), scene)
    with atomic_output(path) as partial:
        partial.write_bytes(encoded(figure, suffix[1:], DPI))


def write_frames(config: Config, run_id: str, stop: Stop) -> None:
    """Those that a config asks for."""
    assert config.frames
    folder = Path(config.frames.path)
    with closing(store_for(config.storage)) as store, progress("drawn", "frames") as report:
        scene = ViewContext(
            snapshot_of(Run(store, run_id)), ViewOptions(analysis=config.frames.analysis)
        )
        _write_movie(movie := Movie.of(scene), folder, 1, stop.checking(report))
    log.info("%d frames are in %s", len(movie), folder)


def encoded(figure: Figure, kind: str, dpi: int, *, is_cropped: bool = True) -> bytes:
    with io.BytesIO() as file, _any_letters():
        figure.savefig(file, format=kind, dpi=dpi, bbox_inches="tight" if is_cropped else None)
        return file.getvalue()


def _signed(panels: Sequence[Panel | str], scene: ViewContext) -> Figure:
    """A picture travels without its run, so it names it."""
    figure, shot = figure_of(panels), scene.run.record.header.shot
    words = f"run {scene.run.run_id}" if shot is None else f"shot {shot}, run {scene.run.run_id}"
    figure.suptitle(words, size="small", color=GREY, parse_math=False)
    return figure


def _write_movie(
    movie: Movie, path: Path, every: int | None, report: ProgressCallback, *, is_gif: bool = False
) -> None:
    n_frames, most = ceil(len(movie) / (every or 1)), MAX_GIF_FRAMES if is_gif else MAX_FRAMES
    if n_frames > (most if every else DEFAULT_FRAMES):
        raise InputError(
            f"the movie would have {n_frames:,} frames: narrow --time-s, or give --every "
            f"{ceil(len(movie) / DEFAULT_FRAMES)} for {DEFAULT_FRAMES} (up to {most:,} can be made)"
        )
    frames = _rendered(movie, every or 1, lambda done: report(done, n_frames))
    if is_gif:
        with atomic_output(path) as partial:
            first, *rest = (
                Image.open(io.BytesIO(frame)).convert("RGB").quantize() for frame in frames
            )
            first.save(partial, "GIF", save_all=True, append_images=rest, duration=FRAME_MS, loop=0)
        return
    for number, frame in enumerate(frames):
        with atomic_output(path / f"{movie.scene.run.run_id}.{number:05d}.png") as partial:
            partial.write_bytes(frame)


def _rendered(movie: Movie, every: int, report: Callable[[int], None]) -> Iterator[bytes]:
    for done, panel in enumerate(movie.frames(every), 1):
        yield encoded(_signed([panel], movie.scene), "png", MOVIE_DPI, is_cropped=False)
        report(done)


@contextmanager
def _any_letters() -> Iterator[None]:
    """A name may have letters that the font lacks. They show as boxes, which says enough."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
