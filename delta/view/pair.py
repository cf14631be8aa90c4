"""Views of one pair of channels, averaged over the time window."""

from typing import Any

import numpy as np

from delta.errors import InputError
from delta.physics.averages import Average, phase_error
from delta.registry.analyses import DENSITY
from delta.view.context import ViewContext
from delta.view.panels import BLACK, BLUE, ORANGE, PALE, RED, Curve, Layer, Panel, labelled


def pair_power(scene: ViewContext) -> Panel:
    found, (ref, cmp) = _good(scene), _names(scene)
    kHz, unit = found.frequency / 1e3, DENSITY.format(scene.run.signal_unit)
    curves: list[Layer] = [
        Curve(kHz, found.Sxx[0], ref, BLUE),
        Curve(kHz, found.Syy[0], cmp, ORANGE),
        Curve(kHz, np.abs(found.S[0]), "cross", BLACK),
    ]
    return _spectrum(scene, "Power", labelled("density", unit), curves, is_y_log=True)


def pair_coherence(scene: ViewContext) -> Panel:
    found = _good(scene)
    kHz, level = found.frequency / 1e3, found.significance[0]
    curves: list[Layer] = [
        Curve(kHz, found.coherence[0]),
        Curve(kHz[[0, -1]], np.full(2, level), f"95 % level, {level:.3f}", RED, "dashed"),
    ]
    return _spectrum(scene, "Coherence", "coherence", curves, y_range=(0, 1.02))


def pair_phase(scene: ViewContext) -> Panel:
    found = _good(scene)
    kHz, phase, sure = (
        found.frequency / 1e3,
        found.phase[0],
        found.coherence[0] > found.significance[0],
    )
    error = phase_error(found.coherence[0], found.n_effective[0])
    curves: list[Layer] = [
        Curve(kHz[~sure], phase[~sure], "not significant", PALE, "dot"),
        Curve(kHz[sure], phase[sure], "± 1 standard deviation", BLUE, "dot", error[sure]),
    ]
    label = f"lag of {_names(scene)[1]} [rad]"
    return _spectrum(scene, "Phase", label, curves, y_range=(-3.4, 3.4), is_y_phase=True)


def pair_correlation(scene: ViewContext) -> Panel:
    found = _good(scene).within(scene.choice.band_hz)
    ref, cmp = _names(scene)
    return Panel(
        title=f"Correlation, {ref} with {cmp}",
        x_label=f"lag [µs], negative if {cmp} is later",
        y_label="correlation coefficient",
        layers=[Curve(found.lag * 1e6, found.correlation_coefficient[0])],
        note=scene.caption((found.frequency[0], found.frequency[-1]), found.attributes["source"]),
        y_range=(-1.02, 1.02),
    )


def _spectrum(
    scene: ViewContext, title: str, label: str, curves: list[Layer], **rest: Any
) -> Panel:
    found, band = scene.pair, scene.choice.band_hz
    low, high = found.frequency[[0, -1]] / 1e3
    return Panel(
        title="{}, {} with {}".format(title, *_names(scene)),
        x_label="frequency [kHz]",
        y_label=label,
        layers=curves,
        note=f"{scene.caption(of=found.attributes['source'])}, {found.n_segments[0]:,} segments",
        x_range=(low, high) if high > low else None,
        x_marked=band and (band[0] / 1e3, band[1] / 1e3),
        **rest,
    )


def _good(scene: ViewContext) -> Average:
    if not scene.pair.n_segments[0]:
        faults = (f"{n} is {', '.join(scene.bad[n])}" for n in _names(scene) if n in scene.bad)
        why = "; ".join(dict.fromkeys(faults)) or "it was not analysed"
        raise InputError(f"the pair has no spectrum then ({why}): choose another pair or time")
    return scene.pair


def _names(scene: ViewContext) -> tuple[str, str]:
    return scene.channels.names[scene.ref], scene.channels.names[scene.cmp]
