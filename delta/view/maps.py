"""Views that map a quantity over the channels, for the selected time window and band."""

import json
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import xarray as xr

from delta.errors import InputError
from delta.physics import maps
from delta.physics.grid import NO_CHANNEL
from delta.physics.usable_bins import NO_SPECTRUM
from delta.results.bad_channels import BadChannels
from delta.spectral.phase_slope import NOT_COHERENT
from delta.view import averages
from delta.view.channel_layout import ChannelLayout, Mask, with_reasons
from delta.view.context import ViewContext
from delta.view.flux_surfaces import chosen_layout, with_surfaces
from delta.view.panels import (
    LIGHT_GREY,
    PALETTE,
    RED,
    ColourScale,
    Curve,
    Floats,
    Panel,
    axis_label,
)

# A delay that is barely measurable gives a huge speed, which would wash out the colours of all the
# others. So the scale is fitted without the extreme velocities, and then widened a little.
VELOCITY_CLIP_PERCENT = 5
VELOCITY_HEADROOM = 1.25
NOT_ANALYSED = "not analysed"


def power_map(context: ViewContext) -> Panel:
    """Map each channel's power in the band."""
    power = averages.band_power(context)
    return _map_from_zero(context, "Band power", power, axis_label("power", power.units))


def coherence_map(context: ViewContext) -> Panel:
    """Map the coherence of vertical neighbours, summed over the bins where it is significant."""
    summed = maps.coherence_map(averages.neighbour_spectra(context))
    return _map_from_zero(context, "Neighbour coherence", summed, "sum over significant bins")


def velocity_map(context: ViewContext) -> Panel:
    """Map the velocity between vertical neighbours, in km/s."""
    fit = maps.velocity_map(averages.neighbour_spectra(context))
    values = fit["velocity"].to_numpy() / 1e3
    error = fit["velocity_error"].to_numpy() / 1e3
    velocity = fit["velocity"].copy(data=values).assign_attrs(fit.attrs)

    is_radial = ChannelLayout.from_grid(velocity, context.channels).is_radial
    title = "Radial velocity" if is_radial else "Poloidal velocity"
    label = "outwards [km/s]" if is_radial else "upwards [km/s]"
    scale = ColourScale.from_values(
        label, values, is_signed=True, clip_percent=VELOCITY_CLIP_PERCENT
    )
    scale = replace(scale, low=scale.low * VELOCITY_HEADROOM, high=scale.high * VELOCITY_HEADROOM)
    panel = _map_panel(context, title, velocity, scale, error)
    if (fit["reason"] == NOT_COHERENT).any() and np.isnan(values).all():
        return replace(panel, subtitle=f"{panel.subtitle}. It needs a broader band")
    return panel


def coherence_image(context: ViewContext) -> Panel:
    """Map each channel's coherence with the reference channel.

    If the phase turns across the band, this is the broadband coherence, which that does not lower.
    """
    images = averages.reference_images(context)
    name = "broadband_coherence" if images.phase_turns_in else "coherence"
    label = name.replace("_", " ")
    scale = ColourScale(label, 0, 1)
    return _reference_map(context, f"{label.capitalize()} with", images[name], scale)


def phase_image(context: ViewContext) -> Panel:
    """Map each channel's phase lag behind the reference channel, where it is significant."""
    images = averages.reference_images(context)
    phase = images["cross_phase"].where(images["coherence"] > images["significance"])
    scale = ColourScale.for_phase("phase lag [rad]")
    return _reference_map(context, "Phase against", phase, scale, images["phase_error"].to_numpy())


def correlation_image(context: ViewContext) -> Panel:
    """Map each channel's correlation coefficient with the reference channel, at zero lag."""
    images = averages.reference_images(context)
    at_zero_lag = images["correlation_coefficient"].sel(lag=0, method="nearest")
    scale = ColourScale("at zero lag", -1, 1, "diverging")
    return _reference_map(context, "Correlation with", at_zero_lag, scale)


def bad_channels(context: ViewContext) -> Panel:
    """Map the channels that were bad in the time window, coloured by their commonest fault.

    Chunks without plasma say nothing about any one channel. They count only if there are no others.
    """
    snapshot = context.snapshot
    channels = context.channels
    bad = BadChannels(snapshot)
    chunks = [i for i in context.chunks if i not in bad.without_plasma] or context.chunks
    faults: dict[str, Counter[str]] = defaultdict(Counter)
    for chunk in chunks:
        for name, reasons in bad.in_chunk(chunk).items():
            faults[name].update(reasons)
    main_fault = {name: _commonest_fault(counts) for name, counts in faults.items()}

    layout, _ = ChannelLayout.arrange(channels, channels.select(None, ""), np.zeros(len(channels)))
    is_good = ~np.isin(layout.names, list(faults))
    markers = [layout.markers(is_good, "good", "square", LIGHT_GREY)]
    for i, fault in enumerate(sorted(set(main_fault.values()))):
        names = [name for name in main_fault if main_fault[name] == fault]
        colour = PALETTE[(PALETTE.index(RED) + i) % len(PALETTE)]
        curve = layout.markers(np.isin(layout.names, names), fault, "square", colour)
        tooltips = [
            f"{name}: {_describe_faults(faults[name])} of {len(chunks)} chunks"
            for name in curve.channels or ()
        ]
        markers.append(replace(curve, tooltips=tooltips))
    markers = [curve for curve in markers if len(curve.x)]

    subtitle = f"{len(faults)} of {len(channels)} are bad in some chunk"
    if n_empty := len(context.chunks) - len(chunks):
        subtitle += f", not counting {n_empty} without plasma"
    panel = layout.empty_panel("Bad channels", subtitle)
    if layout.kind == "line":
        # Each fault gets a row of its own.
        markers = [replace(curve, y=np.full(len(curve.x), -i)) for i, curve in enumerate(markers)]
        panel = replace(panel, y_range=(-len(markers), 1))
    return with_surfaces(replace(panel, layers=[*markers]), layout, context.geometry)


def _map_from_zero(context: ViewContext, title: str, grid: xr.DataArray, label: str) -> Panel:
    """Map a quantity that is never negative, with a colour scale that starts at zero."""
    values = grid.to_numpy()
    scale = ColourScale(label, 0, ColourScale.from_values(label, values).high)
    return _map_panel(context, title, grid, scale)


def _reference_map(
    context: ViewContext,
    title_start: str,
    grid: xr.DataArray,
    scale: ColourScale,
    error: Floats | None = None,
) -> Panel:
    """Map a quantity against the reference channel, whose name ends the title."""
    images = averages.reference_images(context)
    ref = context.ref_name
    if _has_no_spectrum(images["coherence"]).all() and ref in context.faults:
        raise InputError(f"{ref} is bad then ({', '.join(context.faults[ref])}): choose another")
    grid = grid.assign_attrs(images.attrs)
    panel = _map_panel(context, f"{title_start} {ref}", grid, scale, error)
    if any(isinstance(layer, Curve) and layer.label == NOT_ANALYSED for layer in panel.layers):
        entry = json.dumps({"kind": "cross_spectrum", "ref": ref})
        remedy = f"For every channel, add {entry} to analysis"
        return replace(panel, subtitle=f"{panel.subtitle}. {remedy}")
    return panel


def _map_panel(
    context: ViewContext,
    title: str,
    grid: xr.DataArray,
    scale: ColourScale,
    error: Floats | None = None,
) -> Panel:
    """Map a quantity, with markers for the reference, the bad channels and cells without a value.

    A cell that has a spectrum but no value has too little coherence for one.
    """
    layout = chosen_layout(context, ChannelLayout.from_grid(grid, context.channels))
    values = grid.to_numpy()
    bad = context.bad_channels
    has_no_spectrum = _has_no_spectrum(grid)
    is_masked = has_no_spectrum & _involves(layout, set(context.faults))
    markers = [
        layout.bad_markers(is_masked | _involves(layout, set(bad)), bad),
        layout.markers(has_no_spectrum & ~is_masked, NOT_ANALYSED, "ring", LIGHT_GREY),
        layout.markers(~has_no_spectrum & np.isnan(values), "not significant", "dot", LIGHT_GREY),
        layout.markers(layout.names == context.ref_name, "reference", "ring", RED),
    ]
    subtitle = with_reasons(averages.describe_spectra(context, grid.attrs, grid.band_hz), bad)
    causes = Counter(grid["reason"].to_numpy()[~has_no_spectrum].tolist())
    if causes and np.isnan(values).all() and (cause := causes.most_common(1)[0][0]):
        subtitle += f". {cause.capitalize()}"
    panel = layout.panel(title, values, scale, markers, subtitle=subtitle, error=error)
    return with_surfaces(panel, layout, context.geometry)


def _has_no_spectrum(grid: xr.DataArray) -> Mask:
    return np.isin(grid["reason"], [NO_SPECTRUM, NO_CHANNEL])


def _involves(layout: ChannelLayout, names: set[str]) -> Mask:
    """Return for each cell whether its channel, or either of its pair's, has one of the names."""
    return np.array([[bool(names & set(cell.split("\n"))) for cell in row] for row in layout.names])


def _commonest_fault(counts: dict[str, int]) -> str:
    """Return the commonest fault. A tie goes to the last, which is the most specific."""
    return max(reversed(counts), key=counts.__getitem__)


def _describe_faults(counts: dict[str, int]) -> str:
    return ", ".join(f"{fault} in {n_chunks}" for fault, n_chunks in counts.items())
