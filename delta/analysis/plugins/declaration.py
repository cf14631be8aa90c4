"""Analyses that users write. docs/extending.md says how."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeVar

import numpy as np

from delta.analysis.kinds import KINDS, Kind
from delta.analysis.signal_info import SignalInfo
from delta.config.analyses import AnalysisSettings
from delta.errors import InputError, describe, nearest, suggest
from delta.model.names import NAME_PATTERN
from delta.model.output import SAMPLE, Axis, Over

GROUP = "delta.analyses"
MARK = "delta_output"
NOT_AXES = ("time", "pair", "channel", "ref", "cmp", "segments", "R", "z", SAMPLE)
MAX_AXIS_VALUES = 10**5

Axes = Mapping[str, Any] | Literal["frequency"] | None
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Plugin:
    function: Callable[..., Any]
    kind: Kind
    axes: Axes | Callable[..., Axes]


def output(
    *,
    unit: str,
    over: Over = "channel",
    axes: Axes | Callable[..., Axes] = None,
    is_complex: bool = False,
) -> Callable[[Function], Function]:
    """Declares what a function of a `delta.Chunk` returns, and so makes it an analysis.

    The result has a row for each "channel" or "pair", or with `over=None` just the `axes`. Those
    are `{name: values}` or `{name: (values, unit)}`; "frequency" for the STFT's; or a function of
    the analysis's options that returns either. In a unit, {} stands for the signal's.
    """
    if over not in ("channel", "pair", None) or not isinstance(unit, str):
        raise InputError('delta.output takes text as unit, and "channel", "pair" or None as over')
    pairs: Literal["all"] | None = "all" if over == "pair" else None
    kind = Kind(unit, "own", over, None, "unknown", is_complex, ("band_hz", "options"), pairs)

    def declare(function: Function) -> Function:
        setattr(function, MARK, Plugin(function, kind, axes))
        return function

    return declare


def is_plugin(kind: str) -> bool:
    """Neither one of Delta's nor a slip for one."""
    return ":" in kind or (kind not in KINDS and not nearest(kind, KINDS))


@cache
def find(kind: str, import_path: str | None, key: str = "kind") -> Plugin:
    if ":" in kind:
        point = EntryPoint(kind, kind, GROUP) if EntryPoint.pattern.match(kind) else None
    else:
        point = next(iter(entry_points(group=GROUP, name=kind)), None)
    if point is None:
        known = [*KINDS, *entry_points(group=GROUP).names]
        remedy = suggest(kind, known, most=30)
        own_form = "" if nearest(kind, known) else ', or "package.module:function"'
        raise InputError(f"{key} cannot be {kind!r}: {remedy}{own_form}")
    if import_path and import_path not in sys.path:
        sys.path.append(import_path)  # last, so that it hides no installed package
    try:
        function = point.load()
    except (Exception, SystemExit) as error:  # noqa: BLE001  (another package's, so of any kind)
        raise InputError(
            f"{key}: {point.value} cannot be imported ({describe(error)}): mend it, install it, "
            "or put it beside the config"
        ) from None
    if not isinstance(found := getattr(function, MARK, None), Plugin):
        raise InputError(
            f"{key}: {point.value} declares no output: put @delta.output(...) above it"
        )
    return Plugin(function, found.kind, found.axes)


def declared_axes(
    analysis: AnalysisSettings, key: str, signal_info: SignalInfo, frequency: Axis
) -> list[Axis]:
    found = find(analysis.kind, signal_info.import_path)
    try:
        signature = inspect.signature(found.function)
        signature.bind(None, **analysis.options)
    except TypeError as error:
        raise InputError(f"{key}options do not fit {analysis.kind} ({error}): mend them") from None
    named = (p for p in list(signature.parameters.values())[1:] if p.default is not p.empty)
    options = {parameter.name: parameter.default for parameter in named} | analysis.options
    try:
        axes: Any = found.axes(**options) if callable(found.axes) else found.axes
        axes = {axes: axes} if isinstance(axes, str) else {} if axes is None else axes
        return [
            frequency
            if isinstance(values, str) and values == name == "frequency"
            else _axis(name, values, analysis.result_name, signal_info.unit)
            for name, values in axes.items()
        ]
    except Exception as error:  # noqa: BLE001  (another package's, so of any kind)
        raise InputError(
            f"{key}kind: the axes of {analysis.kind} cannot be used ({describe(error)}): "
            "declare them as {name: values}, and check the options"
        ) from None


def _axis(name: str, declared: Any, result_name: str, signal_unit: str) -> Axis:
    has_unit = isinstance(declared, tuple) and len(declared) == 2 and np.ndim(declared[0]) == 1
    values, unit = declared if has_unit else (declared, "")
    values = np.asarray(values)
    if name.lower() in map(str.lower, (*NOT_AXES, result_name)) or not NAME_PATTERN.fullmatch(name):
        raise InputError(f"the name {name!r} is taken, or is not a plain word")
    is_plain = values.dtype.kind == "U" or (
        values.dtype.kind in "iuf" and np.isfinite(values).all()
    )
    if not (is_plain and values.ndim == 1 and 0 < len(values) <= MAX_AXIS_VALUES):
        raise InputError(f"{name} is not a list of 1 to {MAX_AXIS_VALUES} finite numbers or words")
    listed = values.tolist() if values.dtype.kind == "U" else values.astype(float).tolist()
    return Axis(name, unit.replace("{}", signal_unit), len(values), listed=listed)
