"""Write views as PNG, PDF or SVG files, and the movie as a GIF or a folder of frames."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import ceil
from pathlib import Path

from matplotlib.figure import Figure

from delta.config.settings import Config
from delta.errors import InputError
from delta.results.arguments import Range
from delta.results.run import Run, snapshot_of
from delta.runtime.files import atomic_output
from delta.runtime.progress import ProgressCallback, progress
from delta.runtime.stop import Stop
from delta.storage import store_for
from delta.view.colour_limits import validate_colour_limits
from delta.view.context import ViewContext, ViewOptions
from delta.view.matplotlib_figure import add_caption, draw_figure
from delta.view.movie import Movie, select_frames
from delta.view.movie_canvas import MovieCanvas
from delta.view.movie_frames import DEFAULT_MAX_FRAMES
from delta.view.movie_samples import SampleFrames
from delta.view.plot import make_panels, warn_of_panels, warn_of_unused_options

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
IMAGE_DPI = 150
FRAME_MS = 100
# Optimising would give each frame a palette of its own.
GIF_OPTIONS = {"save_all": True, "duration": FRAME_MS, "loop": 0, "optimize": False}
MAX_GIF_FRAMES = 1000
MAX_FOLDER_FRAMES = 100_000


def write_view(
    context: ViewContext,
    view: str,
    path: Path,
    every: int | None,
    on_progress: ProgressCallback,
    colour_limits: Range = None,
) -> None:
    """Write a view to a file, in the format that the path's suffix names.

    The movie may also go to a .gif, or to a folder if the path has no suffix. `every` is then the
    number of samples to a frame.
    """
    suffix = path.suffix.lower()
    if view == "movie" and (suffix in ("", ".gif") or path.is_dir()):
        limits = validate_colour_limits(colour_limits)
        warn_of_unused_options(context, view)
        movie = Movie(context, select_frames(context, every), limits)
        _require_frames_within_limit(movie, every, is_gif=suffix == ".gif")
        warn_of_panels([movie.backdrop()])
        write = _write_gif if suffix == ".gif" else _write_folder
        write(movie, path, on_progress)
        return
    if suffix not in IMAGE_SUFFIXES:
        known = ", ".join(IMAGE_SUFFIXES) + (", .gif or a folder" if view == "movie" else "")
        raise InputError(f"{path} has no known ending for {view}: use {known}")
    figure = draw_figure(make_panels(context, view, colour_limits, every))
    add_caption(figure, _name_of_run(context))
    with atomic_output(path) as partial:
        partial.write_bytes(encode_figure(figure, suffix[1:], IMAGE_DPI))


def write_frames(config: Config, run_id: str, stop: Stop) -> None:
    """Write the movie frames that a config's `frames` section asks for, as PNG files."""
    assert config.frames
    folder = Path(config.frames.path)
    options = ViewOptions(analysis=config.frames.analysis)
    with closing(store_for(config.storage)) as store, progress("drawn", "frames") as on_progress:
        movie = Movie.from_context(ViewContext(snapshot_of(Run(store, run_id)), options))
        _require_frames_within_limit(movie, 1, is_gif=False)
        _write_folder(movie, folder, stop.checking(on_progress))
    log.info("%d frames are in %s", len(movie.frames), folder)


def encode_figure(figure: Figure, file_format: str, dpi: int) -> bytes:
    """Return a figure as the bytes of a file, with its empty margins cropped."""
    with io.BytesIO() as file, _ignore_missing_glyphs():
        figure.savefig(file, format=file_format, dpi=dpi, bbox_inches="tight")
        return file.getvalue()


def _write_gif(movie: Movie, path: Path, on_progress: ProgressCallback) -> None:
    with atomic_output(path) as partial, _ignore_missing_glyphs():
        canvas = MovieCanvas(movie, _name_of_run(movie.context))
        images = map(canvas.to_palette, canvas.images(on_progress))
        next(images).save(partial, "GIF", append_images=images, **GIF_OPTIONS)


def _write_folder(movie: Movie, folder: Path, on_progress: ProgressCallback) -> None:
    with _ignore_missing_glyphs():
        canvas = MovieCanvas(movie, _name_of_run(movie.context))
        for number, image in enumerate(canvas.images(on_progress)):
            name = f"{movie.context.snapshot.run_id}.{number:05d}.png"
            with atomic_output(folder / name) as partial:
                image.save(partial, "PNG")


def _require_frames_within_limit(movie: Movie, every: int | None, *, is_gif: bool) -> None:
    n_frames = len(movie.frames)
    max_frames = MAX_GIF_FRAMES if is_gif else MAX_FOLDER_FRAMES
    chooses_its_pace = every is None and isinstance(movie.frames, SampleFrames)
    if n_frames <= (max_frames if every or chooses_its_pace else DEFAULT_MAX_FRAMES):
        return
    remedy = "narrow --time-s"
    if not chooses_its_pace:  # Otherwise the cause is that each pulse has a frame of its own.
        enough = ceil(n_frames * (every or 1) / DEFAULT_MAX_FRAMES)
        remedy += f", or give --every {enough} for {DEFAULT_MAX_FRAMES}"
    raise InputError(
        f"the movie would have {n_frames:,} frames: {remedy} (up to {max_frames:,} can be made)"
    )


def _name_of_run(context: ViewContext) -> str:
    """Return a title that names the shot and the run, which a file needs since it travels alone."""
    shot = context.snapshot.record.header.shot
    run_id = context.snapshot.run_id
    return f"run {run_id}" if shot is None else f"shot {shot}, run {run_id}"


@contextmanager
def _ignore_missing_glyphs() -> Iterator[None]:
    """Hide the warning for a letter that the font lacks. Its box in the plot is warning enough."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
