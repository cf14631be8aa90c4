"""Views of a time window and a band, on (R, z)."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

from delta.errors import InputError
from delta.physics import maps
from delta.results.auto_power import read_power_map
from delta.view.channel_layout import ChannelLayout
from delta.view.context import ViewContext
from delta.view.panels import PALE, PALETTE, RED, Curve, Floats, Panel, Scale, labelled

# The slowest delays that pass for one give speeds that would wash out all the others.
WILDEST_PERCENT = 5
UNANALYSED = "not analysed"


def power_map(scene: ViewContext) -> Panel:
    power = read_power_map(scene.windowed, scene.choice.time_s, scene.choice.band_hz)
    scale = _from_zero(labelled("power", power.units), power.to_numpy())
    return _map(scene, "Band power", power, scale, np.isnan(power.to_numpy()))


def coherence_map(scene: ViewContext) -> Panel:
    summed = maps.coherence_map(scene.neighbours)
    scale = _from_zero("sum over significant bins", summed.to_numpy())
    return _map(scene, "Neighbour coherence", summed, scale, np.isnan(summed.to_numpy()))


def velocity_map(scene: ViewContext) -> Panel:
    found = maps.velocity_map(scene.neighbours)
    is_bad = np.isnan(maps.coherence_map(scene.neighbours).to_numpy())
    velocity = found["velocity"].copy(data=found["velocity"].to_numpy() / 1e3)
    values, error = velocity.to_numpy(), found["velocity_error"].to_numpy() / 1e3
    is_radial = ChannelLayout.of(velocity, scene.channels).is_radial
    title, way = ("Radial", "outwards") if is_radial else ("Poloidal", "upwards")
    scale = Scale.fitting(f"{way} [km/s]", values, is_signed=True, cut=WILDEST_PERCENT)
    velocity, scale = velocity.assign_attrs(found.attrs), _widened(scale, 1.25)
    panel = _map(scene, f"{title} velocity", velocity, scale, is_bad, error)
    hint = ": needs a broader band" * bool(np.isnan(values).all())
    return replace(panel, note=panel.note + hint)


def coherence_image(scene: ViewContext) -> Panel:
    return _image(scene, "Coherence with", scene.images["coherence"], Scale("coherence", 0, 1))


def phase_image(scene: ViewContext) -> Panel:
    images = scene.images
    phase = images["cross_phase"].where(images["coherence"] > images["significance"])
    scale = Scale.of_phase("phase lag [rad]")
    return _image(scene, "Phase against", phase, scale, images["phase_error"].to_numpy())


def correlation_image(scene: ViewContext) -> Panel:
    at_once = scene.images["correlation_coefficient"].sel(lag=0, method="nearest")
    return _image(scene, "Correlation with", at_once, Scale("at zero lag", -1, 1, "signed"))


def bad_channels(scene: ViewContext) -> Panel:
    """Chunks in which every channel is bad, as before the plasma, say nothing of any one."""
    run, channels = scene.run, scene.channels
    counted = [i for i in scene.chunks if len(run.entries[i].bad_channels) < len(channels)]
    n_all_bad = len(scene.chunks) - len(counted)
    faults, n_chunks = run.count_faults(counted or scene.chunks), len(counted or scene.chunks)
    places, _ = ChannelLayout.with_values(
        channels, channels.select(None, ""), np.zeros(len(channels))
    )
    is_bad = np.isin(places.names, list(faults))
    marks = [places.marks(~is_bad, "good", "square", PALE)]
    worst = {name: _commonest(counts) for name, counts in faults.items()}
    for i, reason in enumerate(sorted({*worst.values()})):
        where = np.isin(places.names, [name for name in worst if worst[name] == reason])
        mark = places.marks(where, reason, "square", PALETTE[(i + 3) % len(PALETTE)])
        said = (
            ", ".join(f"{why} in {n}" for why, n in faults[name].items())
            for name in mark.names or ()
        )
        texts = [
            f"{name}: {each} of {n_chunks} chunks"
            for name, each in zip(mark.names or (), said, strict=True)
        ]
        marks.append(replace(mark, texts=texts))
    note = f"{len(faults)} of {len(channels)} are bad in some chunk"
    if counted and n_all_bad:
        note += f", not counting {n_all_bad} in which all are"
    panel = Panel(
        title="Bad channels", x_label=places.x_label, y_label=places.y_label, layers=[], note=note
    )
    marks = [mark for mark in marks if len(mark.x)]
    if places.layout == "line":  # a row for each reason
        marks = [replace(mark, y=np.full(len(mark.x), -row)) for row, mark in enumerate(marks)]
        return replace(panel, layers=[*marks], y_range=(-len(marks), 1))
    return replace(panel, layers=[*marks], shape="true" if places.is_true else "plain")


def chosen_marks(scene: ViewContext, places: ChannelLayout) -> list[Curve]:
    ref = scene.channels.names[scene.ref]
    return [places.marks(places.names == ref, "reference", "ring", RED)]


def _image(
    scene: ViewContext, title: str, values: xr.DataArray, scale: Scale, error: Floats | None = None
) -> Panel:
    images, ref = scene.images, scene.channels.names[scene.ref]
    if images["coherence"].isnull().all() and ref in scene.bad:
        raise InputError(f"{ref} is bad then ({', '.join(scene.bad[ref])}): choose another")
    title, values = f"{title} {ref}", values.assign_attrs(images.attrs)
    is_blank = np.isnan(images["coherence"].to_numpy())
    panel = _map(scene, title, values, scale, is_blank, error)
    if any(getattr(layer, "label", "") == UNANALYSED for layer in panel.layers):
        entry = json.dumps({"kind": "cross_spectrum", "ref": ref})
        return replace(panel, note=f"{panel.note}. For every channel, add {entry} to analysis")
    return panel


def _map(
    scene: ViewContext,
    title: str,
    grid: xr.DataArray,
    scale: Scale,
    is_blank: np.ndarray,
    error: Floats | None = None,
) -> Panel:
    """A place that is not blank, and has no value, has too little coherence for one."""
    places, values = ChannelLayout.of(grid, scene.channels), grid.to_numpy()
    is_bad, is_always_bad = (
        np.vectorize(lambda name, among=among: not among.isdisjoint(name.split("\n")), [bool])
        for among in (set(scene.bad), scene.always_bad)
    )
    is_faulty = is_blank & is_bad(places.names)
    marks = [
        places.marks(is_faulty | is_always_bad(places.names), "bad"),
        places.marks(is_blank & ~is_faulty, UNANALYSED, "ring", PALE),
        places.marks(~is_blank & np.isnan(values), "not significant", "dot", PALE),
        *chosen_marks(scene, places),
    ]
    return places.panel(
        title,
        values,
        scale,
        marks,
        note=scene.caption(grid.band_hz, grid.attrs.get("source")),
        error=error,
    )


def _commonest(counts: dict[str, int]) -> str:
    """Of equals, the one that the screening names last, which is the most telling."""
    return max(reversed(counts), key=counts.__getitem__)


def _from_zero(label: str, values: Floats) -> Scale:
    return Scale(label, 0, Scale.fitting(label, values).high)


def _widened(scale: Scale, factor: float) -> Scale:
    return replace(scale, low=scale.low * factor, high=scale.high * factor)
