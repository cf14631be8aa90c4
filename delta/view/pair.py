"""Views of the selected pair of channels, ref and cmp, averaged over the time window."""

from dataclasses import replace

import numpy as np

from delta.errors import InputError
from delta.physics.averages import Average
from delta.registry.analyses import DENSITY
from delta.view import averages
from delta.view.context import ViewContext
from delta.view.panels import (
    BLACK,
    BLUE,
    FREQUENCY_LABEL,
    LIGHT_GREY,
    ORANGE,
    RED,
    Curve,
    Panel,
    axis_label,
    in_khz,
)


def pair_power(context: ViewContext) -> Panel:
    """Plot the auto-power of both channels, and the magnitude of their cross-spectrum."""
    spectra = _require_spectra(context)
    frequency_khz = spectra.frequency / 1e3
    curves = [
        Curve(frequency_khz, spectra.Sxx[0], context.ref_name, BLUE),
        Curve(frequency_khz, spectra.Syy[0], context.cmp_name, ORANGE),
        Curve(frequency_khz, np.abs(spectra.S[0]), "cross", BLACK),
    ]
    label = axis_label("density", DENSITY.format(context.snapshot.signal_unit))
    return replace(_spectrum_panel(context, "Power", label, curves), is_y_log=True)


def pair_coherence(context: ViewContext) -> Panel:
    """Plot the coherence, and the level that unrelated signals stay below 95 % of the time."""
    spectra = _require_spectra(context)
    frequency_khz = spectra.frequency / 1e3
    level = spectra.significance[0]
    curves = [
        Curve(frequency_khz, spectra.coherence[0]),
        Curve(frequency_khz[[0, -1]], np.full(2, level), f"95 % level, {level:.3f}", RED, "dashed"),
    ]
    return replace(_spectrum_panel(context, "Coherence", "coherence", curves), y_range=(0, 1.02))


def pair_phase(context: ViewContext) -> Panel:
    """Plot the phase lag of cmp behind ref, with error bars where the coherence is significant."""
    spectra = _require_spectra(context)
    frequency_khz = spectra.frequency / 1e3
    phase = spectra.phase[0]
    error = spectra.phase_error[0]
    significant = spectra.is_usable[0] & (spectra.coherence[0] > spectra.significance[0])
    dots = Curve(frequency_khz[significant], phase[significant], style="dot")
    curves = [
        Curve(
            frequency_khz[~significant], phase[~significant], "not significant", LIGHT_GREY, "dot"
        ),
        replace(dots, label="± 1 standard deviation", error=error[significant]),
    ]
    panel = _spectrum_panel(context, "Phase", f"lag of {context.cmp_name} [rad]", curves)
    return replace(panel, y_range=(-3.4, 3.4), is_y_phase=True)


def pair_correlation(context: ViewContext) -> Panel:
    """Plot the correlation coefficient against the lag, for the signals' parts within the band."""
    spectra = _require_spectra(context).within(averages.question(context).band_hz)
    if reason := spectra.reasons(in_a_sum=True)[0]:
        raise InputError(f"the pair has no correlation, since {reason}: choose another band")
    band_hz = spectra.frequency[0], spectra.frequency[-1]
    return Panel(
        title=f"Correlation, {context.ref_name} with {context.cmp_name}",
        subtitle=averages.describe_spectra(context, spectra.attributes, band_hz),
        x_label=f"lag [µs], negative if {context.cmp_name} is later",
        y_label="correlation coefficient",
        layers=[Curve(spectra.lag * 1e6, spectra.correlation_coefficient[0])],
        y_range=(-1.02, 1.02),
    )


def _spectrum_panel(
    context: ViewContext, quantity: str, y_label: str, curves: list[Curve]
) -> Panel:
    """Plot curves over all the stored frequencies, with the selected band shaded."""
    spectra = averages.pair_spectra(context)
    low, high = spectra.frequency[[0, -1]] / 1e3
    window = averages.describe_spectra(context, spectra.attributes, None)
    return Panel(
        title=f"{quantity}, {context.ref_name} with {context.cmp_name}",
        subtitle=f"{window}, {spectra.n_segments[0]:,} segments",
        x_label=FREQUENCY_LABEL,
        y_label=y_label,
        layers=[*curves],
        x_range=(low, high) if high > low else None,
        x_highlight=in_khz(context.options.band_hz),
    )


def _require_spectra(context: ViewContext) -> Average:
    """Return the pair's mean spectra, or raise InputError if no chunk of the window has any."""
    spectra = averages.pair_spectra(context)
    if spectra.n_segments[0]:
        return spectra
    names = dict.fromkeys([context.ref_name, context.cmp_name])
    faults = context.faults
    causes = [f"{name} is {', '.join(faults[name])}" for name in names if name in faults]
    cause = "; ".join(causes) or "it was not analysed"
    raise InputError(f"the pair has no spectrum then ({cause}): choose another pair or time")
