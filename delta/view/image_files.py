"""Write views as PNG, PDF or SVG files, and the movie as a GIF or a folder of frames."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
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
from delta.view.matplotlib_figure import draw_figure
from delta.view.movie import Movie
from delta.view.panels import GREY, Panel
from delta.view.plot import make_panels

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
IMAGE_DPI = 150
MOVIE_DPI = 100
FRAME_MS = 100
# A longer movie than this is made only if the user has said how many samples go to a frame.
DEFAULT_MAX_FRAMES = 200
MAX_GIF_FRAMES = 1000
MAX_FOLDER_FRAMES = 100_000


def write_view(
    context: ViewContext, view: str, path: Path, every: int | None, on_progress: ProgressCallback
) -> None:
    """Write a view to a file, in the format that the path's suffix names.

    For the movie, a path without a suffix is a folder for its frames. `every` is the number of
    samples to a frame, and `on_progress` is called after each frame.
    """
    suffix = path.suffix.lower()
    if view == "movie" and (suffix in ("", ".gif") or path.is_dir()):
        _write_movie(Movie.from_context(context), path, every, on_progress, is_gif=suffix == ".gif")
        return
    if suffix not in IMAGE_SUFFIXES:
        known = ", ".join(IMAGE_SUFFIXES) + (", .gif or a folder" if view == "movie" else "")
        raise InputError(f"{path} has no known ending for {view}: use {known}")
    figure = _figure_with_run_id(make_panels(context, view), context)
    with atomic_output(path) as partial:
        partial.write_bytes(encode_figure(figure, suffix[1:], IMAGE_DPI))


def write_frames(config: Config, run_id: str, stop: Stop) -> None:
    """Write the movie frames that a config's `frames` section asks for, as PNG files."""
    assert config.frames
    folder = Path(config.frames.path)
    options = ViewOptions(analysis=config.frames.analysis)
    with closing(store_for(config.storage)) as store, progress("drawn", "frames") as on_progress:
        movie = Movie.from_context(ViewContext(snapshot_of(Run(store, run_id)), options))
        _write_movie(movie, folder, 1, stop.checking(on_progress))
    log.info("%d frames are in %s", len(movie), folder)


def encode_figure(figure: Figure, file_format: str, dpi: int, *, crop: bool = True) -> bytes:
    """Return a figure as the bytes of a file, by default with its empty margins cropped."""
    with io.BytesIO() as file, warnings.catch_warnings():
        # A name may have letters that the font lacks. They show as boxes, which is warning enough.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=file_format, dpi=dpi, bbox_inches="tight" if crop else None)
        return file.getvalue()


def _figure_with_run_id(panels: Sequence[Panel | str], context: ViewContext) -> Figure:
    """Draw panels under a title that names the shot and the run, since the file travels alone."""
    shot = context.snapshot.record.header.shot
    run_id = context.snapshot.run_id
    title = f"run {run_id}" if shot is None else f"shot {shot}, run {run_id}"
    figure = draw_figure(panels)
    figure.suptitle(title, size="small", color=GREY, parse_math=False)
    return figure


def _write_movie(
    movie: Movie,
    path: Path,
    every: int | None,
    on_progress: ProgressCallback,
    *,
    is_gif: bool = False,
) -> None:
    """Write a movie as a GIF, or as a folder of PNG files. Refuse one with too many frames."""
    n_frames = ceil(len(movie) / (every or 1))
    max_frames = MAX_GIF_FRAMES if is_gif else MAX_FOLDER_FRAMES
    if n_frames > (max_frames if every else DEFAULT_MAX_FRAMES):
        raise InputError(
            f"the movie would have {n_frames:,} frames: narrow --time-s, or give --every "
            f"{ceil(len(movie) / DEFAULT_MAX_FRAMES)} for {DEFAULT_MAX_FRAMES} "
            f"(up to {max_frames:,} can be made)"
        )

    def encode_frames() -> Iterator[bytes]:
        for n_done, panel in enumerate(movie.frames(every or 1), 1):
            figure = _figure_with_run_id([panel], movie.context)
            # Cropping could give the frames different sizes.
            yield encode_figure(figure, "png", MOVIE_DPI, crop=False)
            on_progress(n_done, n_frames)

    if is_gif:
        with atomic_output(path) as partial:
            images = (Image.open(io.BytesIO(png)) for png in encode_frames())
            first, *rest = (image.convert("RGB").quantize() for image in images)
            first.save(partial, "GIF", save_all=True, append_images=rest, duration=FRAME_MS, loop=0)
        return
    for number, png in enumerate(encode_frames()):
        with atomic_output(path / f"{movie.context.snapshot.run_id}.{number:05d}.png") as partial:
            partial.write_bytes(png)
