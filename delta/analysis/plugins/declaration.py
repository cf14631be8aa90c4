"""Declares and loads plug-ins, the analyses that users write. docs/extending.md says how."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeVar

import numpy as np

from delta.analysis.families.base import Analysis
from delta.errors import InputError, describe, nearest, suggest
from delta.model.names import NAME_PATTERN
from delta.model.output import SAMPLE, Axis, Over
from delta.registry.analyses import KindSpec, analysis_kinds

ENTRY_POINT_GROUP = "delta.analyses"
PLUGIN_ATTRIBUTE = "delta_output"  # The attribute that `output` sets on a function.
RESERVED_AXIS_NAMES = ("time", "pair", "channel", "ref", "cmp", "segments", "R", "z", SAMPLE)
MAX_AXIS_VALUES = 10**5

Axes = Mapping[str, Any] | Literal["frequency"] | None
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Plugin:
    """A user's function, with what `output` declares of its result."""

    function: Callable[..., Any]
    spec: KindSpec
    axes: Axes | Callable[..., Axes]


def output(
    *,
    unit: str,
    over: Over = "channel",
    axes: Axes | Callable[..., Axes] = None,
    is_complex: bool = False,
) -> Callable[[Function], Function]:
    """Declare what a function of a `delta.Chunk` returns, which makes the function an analysis.

    A config or `delta.analyze` then names it as the kind "module:function". The function is called
    for each chunk, with the analysis's `options` as keyword arguments, and returns an array with
    one row for each channel or pair. The rows of bad channels are set to NaN afterwards.

    Parameters
    ----------
    unit : str
        The unit of the result. Here and on an axis, "{}" stands for the unit of the signal.
    over : {"channel", "pair", None}, default "channel"
        What the result has one row for. With None it has no rows, only the `axes`.
    axes : mapping, "frequency", callable or None, default None
        The axes of one row, as ``{name: values}`` or ``{name: (values, unit)}``. "frequency" is the
        axis `Chunk.frequency`, in Hz. A function gets the analysis's options as keyword arguments,
        and returns one of these. With None, a row is a single number.
    is_complex : bool, default False
        Whether the result is complex.

    Returns
    -------
    callable
        A decorator, which marks the function and returns it.

    Raises
    ------
    InputError
        If `unit` is not text, or `over` is none of its three values.

    Examples
    --------
    The function has to be in a module that can be imported. Here it is written to a file.

    >>> import pathlib, sys
    >>> _ = pathlib.Path("my_quantiles.py").write_text('''
    ... import numpy as np
    ... import delta
    ...
    ... @delta.output(over="channel", unit="{}", axes={"share": [0.25, 0.75]})
    ... def quartiles(chunk):
    ...     return np.quantile(chunk.signal, [0.25, 0.75], axis=1).T
    ... ''')
    >>> sys.path.append(str(pathlib.Path.cwd()))
    >>> ramp = np.arange(1001.0)[np.newaxis]
    >>> result = delta.analyze(ramp, fs=1e3, analyses="my_quantiles:quartiles")
    >>> result["quartiles"].dims
    ('channel', 'share')
    >>> result["quartiles"].values.tolist()
    [[250.0, 750.0]]
    """
    if over not in ("channel", "pair", None) or not isinstance(unit, str):
        raise InputError('delta.output takes text as unit, and "channel", "pair" or None as over')
    spec = KindSpec(
        unit=unit, over=over, settings=("band_hz", "options"), swap="unknown", is_complex=is_complex
    )

    def declare(function: Function) -> Function:
        setattr(function, PLUGIN_ATTRIBUTE, Plugin(function, spec, axes))
        return function

    return declare


def is_plugin(kind: str) -> bool:
    """Return whether an analysis's `kind` names a plug-in, and not a built-in or a misspelt one."""
    built_in = analysis_kinds()
    return ":" in kind or (kind not in built_in and not nearest(kind, built_in))


@cache
def load_plugin(kind: str, import_path: str | None, key: str = "kind") -> Plugin:
    """Import the plug-in that `kind` names, as "module:function" or as an entry point.

    The folder `import_path` is searched after the installed packages. Errors name the config `key`.
    """
    if ":" in kind:
        entry_point = (
            EntryPoint(kind, kind, ENTRY_POINT_GROUP) if EntryPoint.pattern.match(kind) else None
        )
    else:
        entry_point = next(iter(entry_points(group=ENTRY_POINT_GROUP, name=kind)), None)
    if entry_point is None:
        known = [*analysis_kinds(), *entry_points(group=ENTRY_POINT_GROUP).names]
        remedy = suggest(kind, known, most=30)
        plugin_hint = "" if nearest(kind, known) else ', or "package.module:function"'
        raise InputError(f"{key} cannot be {kind!r}: {remedy}{plugin_hint}")
    function = import_function(entry_point.value, import_path, key)
    declared = getattr(function, PLUGIN_ATTRIBUTE, None)
    if not isinstance(declared, Plugin):
        raise InputError(
            f"{key}: {entry_point.value} declares no output: put @delta.output(...) above it"
        )
    return Plugin(function, declared.spec, declared.axes)


def import_function(name: str, import_path: str | None, key: str) -> Any:
    """Import a user's "module:function", or raise InputError that names the config `key`."""
    if import_path and import_path not in sys.path:
        sys.path.append(import_path)  # It comes last, so that it hides no installed package.
    try:
        return EntryPoint(name, name, ENTRY_POINT_GROUP).load()
    except (Exception, SystemExit) as error:  # noqa: BLE001  (A user's code may raise anything.)
        raise InputError(
            f"{key}: {name} cannot be imported ({describe(error)}): mend it, "
            "install it, or put it beside the config"
        ) from None


def plugin_axes(analysis: Analysis) -> list[Axis]:
    """Return the axes that a plug-in declares. Raise InputError if they or its options are bad."""
    plugin = load_plugin(analysis.kind, analysis.signal_info.import_path)
    try:
        signature = inspect.signature(plugin.function)
        signature.bind(None, **analysis.settings.options)
    except TypeError as error:
        raise InputError(
            f"{analysis.key_prefix}options do not fit {analysis.kind} ({error}): mend them"
        ) from None
    parameters = list(signature.parameters.values())[1:]  # The first is the chunk.
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    try:
        axes: Any = plugin.axes
        if callable(axes):
            axes = axes(**defaults | analysis.settings.options)
        if axes is None:
            return []
        if isinstance(axes, str):
            axes = {axes: axes}
        return [_make_axis(name, declared, analysis) for name, declared in axes.items()]
    except Exception as error:  # noqa: BLE001  (A user's code may raise anything.)
        raise InputError(
            f"{analysis.key_prefix}kind: the axes of {analysis.kind} cannot be used "
            f"({describe(error)}): declare them as {{name: values}}, and check the options"
        ) from None


def _make_axis(name: str, declared: Any, analysis: Analysis) -> Axis:
    """Return the axis that is declared as its values, as (values, unit), or as "frequency"."""
    if isinstance(declared, str) and declared == name == "frequency":
        return analysis.frequency_axis()
    has_unit = isinstance(declared, tuple) and len(declared) == 2 and np.ndim(declared[0]) == 1
    values, unit = declared if has_unit else (declared, "")
    values = np.asarray(values)
    taken = {each.lower() for each in (*RESERVED_AXIS_NAMES, analysis.name)}
    if name.lower() in taken or not NAME_PATTERN.fullmatch(name):
        raise InputError(f"the name {name!r} is taken, or is not a plain word")
    is_text = values.dtype.kind == "U"
    is_finite = values.dtype.kind in "iuf" and np.isfinite(values).all()
    if not ((is_text or is_finite) and values.ndim == 1 and 0 < len(values) <= MAX_AXIS_VALUES):
        raise InputError(f"{name} is not a list of 1 to {MAX_AXIS_VALUES} finite numbers or words")
    listed = values.tolist() if is_text else values.astype(float).tolist()
    return Axis(name, unit.replace("{}", analysis.signal_info.unit), len(values), listed=listed)
