"""Write views as PNG, PDF or SVG files, and the movie as a GIF or a folder of frames."""

import io
import logging
import warnings
from collections.abc import Iterator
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
from delta.view.matplotlib_figure import add_caption, draw_figure
from delta.view.movie import Movie, movie_frame
from delta.view.movie_canvas import MovieCanvas
from delta.view.movie_frames import DEFAULT_MAX_FRAMES, SampleFrames
from delta.view.plot import make_panels

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
IMAGE_DPI = 150
FRAME_MS = 100
# Optimising would give each frame a palette of its own.
GIF_OPTIONS = {"save_all": True, "duration": FRAME_MS, "loop": 0, "optimize": False}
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
        movie = Movie.from_context(context, every)
        _write_movie(movie, path, every, on_progress, is_gif=suffix == ".gif")
        return
    if suffix not in IMAGE_SUFFIXES:
        known = ", ".join(IMAGE_SUFFIXES) + (", .gif or a folder" if view == "movie" else "")
        raise InputError(f"{path} has no known ending for {view}: use {known}")
    panels = [movie_frame(context, every)] if view == "movie" else make_panels(context, view)
    figure = draw_figure(panels)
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
        _write_movie(movie, folder, 1, stop.checking(on_progress))
    log.info("%d frames are in %s", len(movie.frames), folder)


def encode_figure(figure: Figure, file_format: str, dpi: int) -> bytes:
    """Return a figure as the bytes of a file, with its empty margins cropped."""
    with io.BytesIO() as file, _ignore_missing_glyphs():
        figure.savefig(file, format=file_format, dpi=dpi, bbox_inches="tight")
        return file.getvalue()


def _write_movie(
    movie: Movie,
    path: Path,
    every: int | None,
    on_progress: ProgressCallback,
    *,
    is_gif: bool = False,
) -> None:
    """Write a movie as a GIF, or as a folder of PNG files. Refuse one with too many frames."""
    frames = _frames_to_write(movie, every, MAX_GIF_FRAMES if is_gif else MAX_FOLDER_FRAMES)

    def draw_frames() -> Iterator[Image.Image]:
        canvas = MovieCanvas(movie, _name_of_run(movie.context))
        for n_done, (frame, panel) in enumerate(zip(frames, movie.panels(frames), strict=True), 1):
            image = canvas.draw(panel, movie.frames.time(frame))
            yield canvas.to_palette(image) if is_gif else image
            on_progress(n_done, len(frames))

    with _ignore_missing_glyphs():
        if is_gif:
            with atomic_output(path) as partial:
                first, *rest = draw_frames()
                first.save(partial, "GIF", append_images=rest, **GIF_OPTIONS)
            return
        for number, image in enumerate(draw_frames()):
            name = f"{movie.context.snapshot.run_id}.{number:05d}.png"
            with atomic_output(path / name) as partial:
                image.save(partial, "PNG")


def _frames_to_write(movie: Movie, every: int | None, max_frames: int) -> range:
    """Return the numbers of the frames to write, or raise InputError if they are too many."""
    # Frames of the kept samples are means over `every` samples already.
    is_averaged = isinstance(movie.frames, SampleFrames)
    frames = range(0, len(movie.frames), 1 if is_averaged else every or 1)
    if len(frames) > (max_frames if every or is_averaged else DEFAULT_MAX_FRAMES):
        enough = ceil(len(movie.frames) * ((every or 1) if is_averaged else 1) / DEFAULT_MAX_FRAMES)
        raise InputError(
            f"the movie would have {len(frames):,} frames: narrow --time-s, or give --every "
            f"{enough} for {DEFAULT_MAX_FRAMES} (up to {max_frames:,} can be made)"
        )
    return frames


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
