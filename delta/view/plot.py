"""The public function `delta.plot`, which draws a view of a run with Matplotlib."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from delta.errors import InputError, suggest
from delta.results.arguments import Range, Steps, validate_arguments
from delta.results.run import Run, snapshot_of
from delta.view.catalogue import GROUPS, VIEWS, panel_or_reason
from delta.view.colour_limits import validate_colour_limits, with_colour_limits
from delta.view.context import ChannelName, ViewContext, ViewOptions
from delta.view.matplotlib_figure import draw_figure, draw_panel
from delta.view.movie import movie_frame
from delta.view.panels import Curve, Panel

# These views show what the run has stored, so another nfft or filter cannot change them.
STORED_VIEWS = ("result", "modes", "bad_channels")


def plot(
    run: Run,
    view: str = "spectrogram",
    ax: Any = None,
    *,
    time_s: Range = None,
    band_hz: Range = None,
    ref: ChannelName | None = None,
    cmp: ChannelName | None = None,
    channel: ChannelName | None = None,
    analysis: str | None = None,
    at_s: float | None = None,
    fill: bool = False,
    nfft: int | None = None,
    preprocess: Steps = None,
    colour_limits: Range = None,
    overlay: bool = False,
    psi_n: bool = False,
) -> Any:
    """Draw a view of a run, a group of views, or the result of an analysis.

    Parameters
    ----------
    run : Run
        The run, from `open_run`. It may still be in progress.
    view : str
        The name of one of the run's analyses, or one of these:

        - ``spectrogram``, ``traces``, ``window_traces``, ``modes``, ``fates`` or triage's
          ``scores``, over time;
        - ``bad_channels``, a frame of the ``movie``, or the ``result`` of `analysis`;
        - ``mode_structure``, a mode's pattern with its m/n; the ``n_spectrogram`` of the shot's
          coils; and the traces of its ``other_runs``;
        - the group ``maps``, or its ``power_map``, ``coherence_map``, ``velocity_map``,
          ``coherence_image``, ``phase_image`` or ``correlation_image``;
        - the group ``pair``, or its ``pair_power``, ``pair_coherence``, ``pair_phase`` or
          ``pair_correlation``;
        - the group ``timing``, or its ``queue``, ``stft`` or ``ranks``.
    ax : matplotlib.axes.Axes or array of them, optional
        Where to draw. A group takes one for each of its views. By default, a new pyplot figure.
    time_s : (float, float), optional
        The time window in s. A time axis zooms to it, and other views average over it. By default,
        the whole shot.
    band_hz : (float, float), optional
        The band in Hz. A frequency axis zooms to it, and the maps and the correlation are limited
        to it. By default, all frequencies.
    ref : str or int, optional
        The reference channel. By default, that of the first analysis that has only one, or else a
        good channel in the middle.
    cmp : str or int, optional
        The other channel of the pair. By default, the one above `ref`.
    channel : str or int, optional
        The channel of the spectrogram. By default, it shows the mean of the good channels.
    analysis : str, optional
        The analysis that ``result`` or ``movie`` shows. By default, ``result`` shows the first, and
        ``movie`` shows the samples, or the first ``signal`` if the run has kept none.
    at_s : float, optional
        The time of the movie's frame, in s. By default, the middle of the frames that have a good
        channel; for a ``signal``, the middle of the first such chunk.
    fill : bool
        Whether the movie gives each bad channel the mean of its four neighbours.
    nfft : int, optional
        The number of samples in a segment. By default, one that suits the window and the band.
    preprocess : list of dict, optional
        The filters and other steps, as in a config. By default, the run's; ``[]`` means none. Like
        `nfft`, this needs a run with samples.
    colour_limits : (float, float), optional
        The values at the ends of the colour bar, in its unit, which is dB for a power spectrum. In
        a profile they set the y axis. By default, the colours fit what is shown.
    overlay : bool
        Whether to draw the modes' tracks over the spectrogram, and the events on the traces.
    psi_n : bool
        Whether to draw a map as a profile against psi_n. The run must have an equilibrium.

    Returns
    -------
    matplotlib.axes.Axes or list of them
        The axes that were drawn on. For a group, a list in the order given above.

    Raises
    ------
    InputError
        If an argument does not fit the run, or the run lacks what the view needs. In a group, such
        a view shows the reason as text, unless all of the group's views fail.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> ax = delta.plot(run, "phase_image", ref="1204", band_hz=(10e3, 13e3))
    >>> ax.get_title()
    'Phase against 1204'
    >>> ax.figure.savefig("phase.png")
    >>> plt.close(ax.figure)

    The spectrogram gets finer as its window narrows:

    >>> zoom = {"time_s": (0.05, 0.054), "band_hz": (0, 50e3)}
    >>> ax = delta.plot(run, channel="1204", nfft=128, colour_limits=(-90, -60), **zoom)
    >>> ax.get_ylim() == (0, 50)
    True
    >>> plt.close(ax.figure)

    A group can be drawn on your own axes:

    >>> figure, axes = plt.subplots(2, 2)
    >>> axes = delta.plot(run, "pair", axes, ref="1204", cmp="1304", time_s=(0.02, 0.1))
    >>> axes[1].get_title()
    'Coherence, 1204 with 1304'
    >>> plt.close(figure)
    """
    names = {"ref": ref, "cmp": cmp, "channel": channel, "analysis": analysis}
    settings = {"fill": fill, "nfft": nfft, "preprocess": preprocess, "overlay": overlay}
    options = validate_arguments(
        ViewOptions, time_s=time_s, band_hz=band_hz, at_s=at_s, psi_n=psi_n, **names, **settings
    )
    panels = make_panels(ViewContext(snapshot_of(run), options), view, colour_limits)
    if ax is None:
        # Importing pyplot sets up global state that a caller with its own axes does not need.
        from matplotlib import pyplot

        figure = draw_figure(panels, pyplot.figure())
        axes = [each for each in figure.axes if each.get_label() != "<colorbar>"]
    else:
        axes = list(np.ravel(ax))
        if len(axes) != len(panels) or not all(isinstance(each, Axes) for each in axes):
            raise InputError(f"ax does not fit {view}: give {len(panels)} of Matplotlib's axes")
        for panel, panel_ax in zip(panels, axes, strict=True):
            draw_panel(panel, panel_ax)
    return axes if view in GROUPS else axes[0]


def make_panels(
    context: ViewContext, view: str, colour_limits: Range = None, every: int | None = None
) -> Sequence[Panel | str]:
    """Return the panels of a view, a group of views or an analysis, zoomed to the selection.

    In a group, a view that the run cannot give is replaced by the reason. `every` is the number of
    samples to the movie's frame.
    """
    limits = validate_colour_limits(colour_limits)
    context, view = _resolve_view(context, view)
    warn_of_unused_options(context, view)
    if view in GROUPS:
        if limits:
            raise InputError(
                f"colour_limits is for a single view, and {view} is a group: choose one of "
                f"{', '.join(GROUPS[view])}"
            )
        panels = [panel_or_reason(context, name) for name in GROUPS[view]]
        if all(isinstance(panel, str) for panel in panels):
            raise InputError(str(panels[0]))
    else:
        panel = movie_frame(context, every) if view == "movie" else VIEWS[view](context)
        panels = [with_colour_limits(panel, limits) if limits else panel]
    warn_of_panels(panels)
    return [panel if isinstance(panel, str) else _zoom_to_highlight(panel) for panel in panels]


def warn_of_unused_options(context: ViewContext, view: str) -> None:
    """Warn of an option that a user would expect to change a view, and that does not."""
    if view in STORED_VIEWS and context.has_other_settings:
        message = f"{view} shows what the run has stored: nfft and preprocess do not change it"
        warnings.warn(message, stacklevel=2)
    if view == "movie" and context.options.band_hz:
        message = "band_hz does not filter the movie: give a bandpass in preprocess"
        warnings.warn(message, stacklevel=2)


def warn_of_panels(panels: Sequence[Panel | str]) -> None:
    """Give each of the panels' warnings once."""
    for message in dict.fromkeys(panel.warning for panel in panels if isinstance(panel, Panel)):
        if message:
            warnings.warn(message, stacklevel=2)


def _resolve_view(context: ViewContext, name: str) -> tuple[ViewContext, str]:
    """Return the context and the view for a name. That of an analysis selects its result."""
    known = [*GROUPS, *VIEWS]
    analyses = [output.name for output in context.snapshot.record.outputs]
    if name in known:
        return context, name
    if name in analyses:
        return context.with_options(analysis=name), "result"
    remedy = suggest(str(name), [*known, *analyses], most=50)
    raise InputError(
        f"{name!r} is neither a view nor an analysis of run {context.snapshot.run_id}: {remedy}"
    )


def _zoom_to_highlight(panel: Panel) -> Panel:
    """Return a panel that shows only the part of its x axis that it would otherwise mark."""
    if panel.x_highlight is None:
        return panel
    # The curves are cut as well, so that the y axis fits what is left.
    layers = [
        _cut(layer, *panel.x_highlight) if isinstance(layer, Curve) else layer
        for layer in panel.layers
    ]
    return replace(panel, layers=layers, x_range=panel.x_highlight, x_highlight=None)


def _cut(curve: Curve, left: float, right: float) -> Curve:
    """Return the points in a range of rising x, with one more at each end for a line to reach."""
    first, stop = np.searchsorted(curve.x, [left, right])
    kept = slice(max(first - 1, 0), stop + 1)
    error = None if curve.error is None else curve.error[kept]
    return replace(curve, x=curve.x[kept], y=curve.y[kept], error=error)
