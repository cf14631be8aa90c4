"""The public function `delta.plot`, which draws a view of a run with Matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from delta.errors import InputError, suggest
from delta.results.arguments import Range, validate_arguments
from delta.results.run import Run, snapshot_of
from delta.view.catalogue import GROUPS, VIEWS, panel_or_reason
from delta.view.context import ChannelName, ViewContext, ViewOptions
from delta.view.matplotlib_figure import draw_figure, draw_panel
from delta.view.panels import Panel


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
) -> Any:
    """Draw a view of a run, a group of views, or the result of an analysis.

    Parameters
    ----------
    run : Run
        The run, from `open_run`. It may still be in progress.
    view : str
        The name of one of the run's analyses, or one of these:

        - ``spectrogram``, ``traces``, ``window_traces``, ``modes`` or ``fates``, over time;
        - ``bad_channels``, a frame of the ``movie``, or the ``result`` of `analysis`;
        - the group ``maps``, or its ``power_map``, ``coherence_map``, ``velocity_map``,
          ``coherence_image``, ``phase_image`` or ``correlation_image``;
        - the group ``pair``, or its ``pair_power``, ``pair_coherence``, ``pair_phase`` or
          ``pair_correlation``;
        - the group ``timing``, or its ``queue``, ``stft`` or ``ranks``.
    ax : matplotlib.axes.Axes or array of them, optional
        Where to draw. A group takes one for each of its views. By default, a new pyplot figure.
    time_s : (float, float), optional
        The time window to average over, in s. Views of the whole shot mark it. By default, the
        whole shot.
    band_hz : (float, float), optional
        The band of the maps and of the correlation, in Hz. Spectra mark it. By default, all
        frequencies.
    ref : str or int, optional
        The reference channel. By default, that of the first analysis that has only one, or else a
        good channel in the middle.
    cmp : str or int, optional
        The other channel of the pair. By default, the one above `ref`.
    channel : str or int, optional
        The channel of the spectrogram. By default, it shows the mean of the good channels.
    analysis : str, optional
        The analysis that ``result`` or ``movie`` shows. By default, the first that it can show.
    at_s : float, optional
        The time of the movie's frame, in s. By default, the middle of the first chunk that has a
        good channel.
    fill : bool
        Whether the movie gives each bad channel the mean of its four neighbours.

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

    A group can be drawn on your own axes:

    >>> figure, axes = plt.subplots(2, 2)
    >>> axes = delta.plot(run, "pair", axes, ref="1204", cmp="1304", time_s=(0.02, 0.1))
    >>> axes[1].get_title()
    'Coherence, 1204 with 1304'
    >>> plt.close(figure)
    """
    names = {"ref": ref, "cmp": cmp, "channel": channel, "analysis": analysis}
    options = validate_arguments(
        ViewOptions, time_s=time_s, band_hz=band_hz, at_s=at_s, fill=fill, **names
    )
    panels = make_panels(ViewContext(snapshot_of(run), options), view)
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


def make_panels(context: ViewContext, view: str) -> Sequence[Panel | str]:
    """Return the panels of a view, a group of views or an analysis, given its name.

    In a group, a view that the run cannot give is replaced by the reason.
    """
    if view in GROUPS:
        panels = [panel_or_reason(context, name) for name in GROUPS[view]]
        if all(isinstance(panel, str) for panel in panels):
            raise InputError(str(panels[0]))
        return panels
    if view in VIEWS:
        return [VIEWS[view](context)]
    analyses = [output.name for output in context.snapshot.record.outputs]
    if view in analyses:
        return [VIEWS["result"](context.with_options(analysis=view))]
    remedy = suggest(str(view), [*GROUPS, *VIEWS, *analyses], most=50)
    raise InputError(
        f"{view!r} is neither a view nor an analysis of run {context.snapshot.run_id}: {remedy}"
    )
