"""Draw a movie's frames as images, quickly, by drawing what they have in common only once."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from delta.runtime.progress import ProgressCallback
from delta.view.matplotlib_figure import (
    SIZE_INCHES,
    add_caption,
    colour_keywords,
    draw_layer,
    draw_panel,
)
from delta.view.movie import Movie
from delta.view.panels import BLUE, COLOUR_MAPS, RED, Heatmap, Panel

DPI = 100
MIN_WIDTH_INCHES = 4.2
TRACE_HEIGHT_INCHES = 1.5
# A GIF has 256 colours. Most go to the colour map, and the rest to the edges of text and lines.
N_MAP_COLOURS = 192
N_SHADES = {"black": 32, BLUE: 16, RED: 16}


class MovieCanvas:
    """A figure on which each frame of a movie is drawn in turn, above the movie's time trace.

    Laying out a figure, and drawing its ticks and its colour bar, takes far longer than drawing the
    values. So each frame starts from a copy of those pixels.
    """

    def __init__(self, movie: Movie, caption: str) -> None:
        self._movie = movie
        backdrop = movie.backdrop()
        trace = movie.trace()
        width, height = SIZE_INCHES[backdrop.shape]
        heights = [height, TRACE_HEIGHT_INCHES] if trace else [height]
        figure = Figure((max(width, MIN_WIDTH_INCHES), sum(heights)), DPI, layout="constrained")
        parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).ravel()
        add_caption(figure, caption)
        self._canvas = cast(Any, FigureCanvasAgg(figure))  # Its methods have no type annotations.
        self._ax = parts[0].add_subplot()
        draw_panel(backdrop, self._ax)
        self._cursor = None
        if trace:
            trace_ax = parts[1].add_subplot()
            draw_panel(trace, trace_ax)
            trace_ax.xaxis.set_major_locator(MaxNLocator(3))
            self._cursor = trace_ax.axvline(movie.frames.time(0), color=RED, animated=True)

        # The title needs its room in the layout, but must not be in the shared pixels.
        self._title = self._ax.title
        self._title.set(alpha=0, parse_math=False)
        self._meshes = [each for each in self._ax.collections if isinstance(each, QuadMesh)]
        for artist in [*self._ax.collections, *self._ax.lines, *self._ax.spines.values()]:
            artist.set_animated(True)
        self._canvas.draw()
        self._title.set_alpha(1)
        self._background = self._canvas.copy_from_bbox(figure.bbox)
        self._colours = colour_keywords(backdrop.colour_scale)
        self._palette = _palette(backdrop)

    def images(self, on_progress: ProgressCallback) -> Iterator[Image.Image]:
        """Yield all the frames as RGB images."""
        frames = self._movie.frames
        for frame, panel in enumerate(self._movie.panels(range(len(frames)))):
            yield self._draw(panel, frames.time(frame))
            on_progress(frame + 1, len(frames))

    def _draw(self, panel: Panel, time_s: float) -> Image.Image:
        """Return a frame as an RGB image, with the trace's cursor at the given time."""
        ax = self._ax
        self._canvas.restore_region(self._background)
        meshes = iter(self._meshes)
        for layer in panel.layers:
            if isinstance(layer, Heatmap):
                mesh = next(meshes)
                mesh.set_array(layer.values)
                ax.draw_artist(mesh)
            else:  # The number of dots and markers may change from frame to frame.
                artist = draw_layer(layer, self._colours, ax)
                ax.draw_artist(artist)
                artist.remove()
        self._title.set_text(panel.title)
        for artist in [*ax.spines.values(), self._title]:
            ax.draw_artist(artist)
        if self._cursor:
            self._cursor.set_xdata([time_s, time_s])
            ax.draw_artist(self._cursor)
        return Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")

    def to_palette(self, image: Image.Image) -> Image.Image:
        """Return a frame in the 256 colours that all the frames share, so that none flickers."""
        return image.quantize(palette=self._palette, dither=Image.Dither.NONE)


def _palette(panel: Panel) -> Image.Image:
    """Return an image whose palette has a panel's colour map, and the shades of its lines."""
    kind = panel.colour_scale.kind if panel.colour_scale else "sequential"
    colours = [colormaps[COLOUR_MAPS[kind]](np.linspace(0, 1, N_MAP_COLOURS))[:, :3]]
    colours += [np.linspace(to_rgb(colour), 1, count) for colour, count in N_SHADES.items()]
    image = Image.new("P", (1, 1))
    image.putpalette(np.round(255 * np.vstack(colours)).astype(np.uint8).tobytes())
    return image
