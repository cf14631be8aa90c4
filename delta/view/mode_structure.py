"""The view of one mode's pattern on the flux surfaces, under the name of its numbers m and n."""

from math import isnan

import numpy as np

from delta.errors import InputError
from delta.physics.mode_names import name_of_numbers
from delta.physics.poloidal_number import NO_MODE
from delta.results.geometry import Geometry
from delta.results.mode_numbers import fit_m, measure_pattern
from delta.results.modes.surfaces import question_about, toroidal_number
from delta.results.shot_runs import name_of
from delta.view import averages
from delta.view.channel_layout import ChannelLayout
from delta.view.context import ViewContext
from delta.view.flux_surfaces import chosen_layout, with_surfaces
from delta.view.panels import ColourScale, Panel


def mode_structure(context: ViewContext) -> Panel:
    """Map the strongest mode in the window and the band, at the moment when it peaks."""
    snapshot = context.snapshot_with_results
    if context.options.time_s or context.options.band_hz:
        question = averages.question(context)
    elif mode := next((each for each in context.mode_list.modes if each.label == "mode"), None):
        question = question_about(mode, snapshot)
    else:
        raise InputError("no mode was found: choose a window and a band")
    pattern = measure_pattern(question)
    if isnan(pattern.frequency):
        raise InputError(f"{NO_MODE}: choose another window or band")
    geometry = Geometry.of(snapshot, question.windows_s)
    fit = fit_m(pattern, geometry)
    n = toroidal_number(question, pattern.frequency, context.coils) if context.coils else None

    name = name_of_numbers(fit.m, fit.m_error, n)
    noun = "mode" if isnan(fit.inversion_R) else "island"
    title = f"{name} {noun}" if name else noun.capitalize()
    title += f" at {pattern.frequency / 1e3:.3g} kHz"
    if geometry and not isnan(fit.psi_n):
        title += f", on q = {geometry.surfaces.q(fit.psi_n):.1f}"
    phrases = ["{:.4f} to {:.4f} s".format(*np.ravel(pattern.attributes["time_s"])[[0, -1]])]
    phrases.append(
        f"m unknown: {fit.reason}" if fit.reason else f"m = {fit.m:.2f} ± {fit.m_error:.2f}"
    )
    if context.coils and n is not None:
        phrases.append(f"n = {n} from {name_of(context.coils)}")
    if not isnan(fit.inversion_R):
        phrases.append(f"inversion at R = {fit.inversion_R:.3f} m")

    channels = context.channels
    relative = (pattern.amplitude / pattern.amplitude[np.nanargmax(abs(pattern.amplitude))]).real
    layout, values = ChannelLayout.arrange(channels, channels.select(None, ""), relative)
    layout = chosen_layout(context, layout)
    markers = [layout.bad_markers(np.isnan(values), context.bad_channels)]
    scale = ColourScale("perturbation, relative to its peak", -1, 1, "diverging")
    panel = layout.panel(title, values, scale, markers, subtitle=", ".join(phrases))
    return with_surfaces(panel, layout, geometry)
