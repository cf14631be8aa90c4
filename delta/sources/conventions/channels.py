"""Finds the names and positions of an array's channels, or of a camera's pixels."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.sources.conventions.axes import Axes
from delta.sources.conventions.hints import Hints
from delta.sources.conventions.roles import is_own_name, role_of
from delta.sources.conventions.units import LENGTH_UNITS, find_unit
from delta.sources.conventions.variables import Scope, Variable
from delta.sources.conventions.vectors import numbers_of, texts_of

MAX_POSITION_M = 20.0  # A larger value must be in millimetres or centimetres.
MAX_PIXELS = 2**18

Floats = NDArray[np.float64]


class ChannelFinder:
    """Reads what lies beside an array about its channels.

    Parameters
    ----------
    scope, axes
        The samples, and the meaning of their axes.
    hints
        The user's settings.
    place
        For one of several arrays of one channel each: its number, and how many there are. A list
        with a value for each of them then applies.

    Attributes
    ----------
    unit
        The unit in which the positions were read, in words. It is empty if there are none.
    remarks
        What a user should check, as sentences.
    """

    def __init__(
        self, scope: Scope, axes: Axes, hints: Hints, place: tuple[int, int] | None = None
    ) -> None:
        self._scope = scope
        self._hints = hints
        self._place = place
        samples = scope.samples
        self._shape = tuple(samples.shape[axis] for axis in axes.channels) or (1,)
        self._dims = tuple(samples.dims[axis] for axis in axes.channels) if samples.dims else ()
        self._is_transposed = list(axes.channels) != sorted(axes.channels)
        self.unit = ""
        self.remarks: list[str] = []

    def channels(self, default_name: str | None = None) -> Channels:
        """Return the channels, a camera's row by row. `default_name` is that of a single one."""
        if prod(self._shape) > MAX_PIXELS:
            raise InputError(
                f"its samples have shape {self._scope.samples.shape}, which would be "
                f"{prod(self._shape)} channels: check {self._hints.prefix}axes, or store fewer"
            )
        R, z = self._positions()
        names = None if self._place else self._names()
        if not names and default_name is not None and prod(self._shape) == 1:
            names = [default_name]
        if len(self._shape) == 1:
            names = names or [str(number) for number in range(self._shape[0])]
            return Channels.in_a_line(names, _listed(R), _listed(z))
        return _camera(names, R, z)

    def _candidates(self, role: Literal["names", "R", "z"]) -> list[tuple[int, Variable]]:
        """Return the variables that may have a role, without those along other dimensions."""

        def is_elsewhere(variable: Variable) -> bool:
            if self._place:  # A column called z is a channel like the others.
                return variable.size == self._scope.samples.size
            has_dims = any(variable.dims) and any(self._dims)
            return has_dims and not set(variable.dims) & set(self._dims)

        found = [entry for entry in self._scope.with_role(role) if not is_elsewhere(entry[1])]
        return sorted(found, key=lambda entry: (not is_own_name(entry[1].name, role), entry[0]))

    def _coordinate(self, axis: int) -> Variable | None:
        dim = self._dims[axis] if self._dims else ""
        found = self._scope.find(dim) if dim else None
        return found if found and found.shape[:1] == (self._shape[axis],) else None

    def _names(self) -> list[str] | None:
        count = prod(self._shape)
        candidates = self._candidates("names")
        coordinate = self._coordinate(0) if len(self._shape) == 1 else None
        if coordinate and role_of(coordinate.name) not in ("R", "z"):
            n_own = sum(is_own_name(each.name, "names") for _, each in candidates)
            candidates.insert(n_own, (1, coordinate))
        for distance, variable in candidates:
            is_own = is_own_name(variable.name, "names")
            if not is_own and variable is not coordinate and variable.is_numeric and count == 1:
                continue  # "channels = 1" is a count.
            names = texts_of(variable) if variable.size <= 1000 * count else []
            if len(names) == 1 < count:
                names = re.split(r"\s*[,;]\s*" if re.search("[,;]", names[0]) else r"\s+", names[0])
            if len(names) == count and (is_own or len(set(names)) == count):
                if self._is_transposed:
                    return [str(name) for name in np.reshape(names, self._shape[::-1]).T.ravel()]
                return names
            if is_own and distance <= 1:
                raise self._misfit(variable)
            if len(names) == count:
                self.remarks.append(f"{variable.name} repeats a name, so it names no channel")
        return None

    def _positions(self) -> tuple[Floats, Floats]:
        """Return R and z in m, each in the channels' shape, with NaN where they are unknown."""
        hints = self._hints
        key = f"{hints.prefix}length_unit"
        positions = {role: np.full(self._shape, np.nan) for role in ("R", "z")}
        units = {}
        roles: tuple[Literal["R", "z"], ...] = ("R", "z")
        for role in roles:
            if found := self._position(role):
                variable, values = found
                label = self._scope.unit_of(variable, role)
                unit = hints.unit("length_unit", variable.name, label, LENGTH_UNITS, self.remarks)
                positions[role] = values / (unit.per_si if unit else 1)
                units[variable.name] = unit.symbol if unit else ""
                largest = np.abs(values[np.isfinite(values)]).max(initial=0)
                if not unit and largest >= MAX_POSITION_M:
                    likely = "cm or mm" if largest < 100 * MAX_POSITION_M / 2 else "mm"
                    raise InputError(
                        f"{variable.name} has no unit and reaches {largest:g}, so it is probably "
                        f"in {likely}: set {key} to that, or to m"
                    )
        if "" in units.values() and set(units.values()) - {"", "m"}:
            bare, labelled = sorted(units, key=units.__getitem__)
            raise InputError(
                f"{labelled} is in {units[labelled]} and {bare} has no unit: set {key}"
            )
        self.unit = " and ".join(dict.fromkeys(unit or "m (assumed)" for unit in units.values()))
        return positions["R"], positions["z"]

    def _position(self, role: Literal["R", "z"]) -> tuple[Variable, Floats] | None:
        """Return the array that has a coordinate of the channels, and its values in their shape."""
        for distance, variable in self._candidates(role):
            values = self._spread(variable, role) if variable.is_numeric else None
            if values is not None:
                return variable, values
            if is_own_name(variable.name, role) and distance <= 1 and not self._place:
                raise self._misfit(variable)
        # A camera's own axes, such as x and y, are positions if they are lengths.
        if len(self._shape) == 2 and (axis := self._coordinate(role == "R")) and axis.is_numeric:
            is_length = find_unit(self._scope.unit_of(axis, role), LENGTH_UNITS)
            if (is_length or self._hints.length_unit) and role_of(axis.name) is None:
                values = self._spread(axis, role)
                return None if values is None else (axis, values)
        return None

    def _spread(self, variable: Variable, role: str) -> Floats | None:
        """Return a variable's values with one for each channel, or None if they do not fit."""
        shape = self._shape
        if self._place and variable.is_vector and variable.size == self._place[1]:
            return numbers_of(variable).ravel()[self._place[0], None]
        if variable.size > prod(shape):
            return None
        values = numbers_of(variable)
        if values.size == 1:
            return np.full(shape, values.item())
        if len(shape) == 1:
            return values.ravel() if variable.is_vector and values.size == shape[0] else None
        has_dims = all(self._dims) and bool(variable.dims) and set(variable.dims) <= set(self._dims)
        if values.size == prod(shape):
            is_transposed = variable.dims != self._dims if has_dims else self._is_transposed
            stored = shape[::-1] if is_transposed else shape
            if not variable.is_vector and values.shape != stored:
                return None
            return values.reshape(stored).T if is_transposed else values.reshape(shape)
        usual = [1, 0] if role == "R" else [0, 1]
        for axis in [self._dims.index(variable.dims[0])] if has_dims else usual:
            if variable.is_vector and values.size == shape[axis]:
                return np.broadcast_to(np.expand_dims(values.ravel(), 1 - axis), shape)
        return None

    def _misfit(self, variable: Variable) -> InputError:
        return InputError(
            f"{variable.name} has shape {variable.shape} but there are {prod(self._shape)} "
            "channels: give one value for each; store the samples as (channel, time), or state "
            f"their order in {self._hints.prefix}axes"
        )


def _listed(values: Floats) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values.ravel()]


def _camera(names: Sequence[str] | None, R: Floats, z: Floats) -> Channels:
    """Return a camera's pixels. Like ECEI's, they are named by row and column, from "0101" on.

    Their places in the grid follow the positions, so that rows rise and columns run inwards.
    """
    rows, columns = np.indices(R.shape)
    width = max(2, len(str(max(R.shape))))
    cells = zip(rows.ravel() + 1, columns.ravel() + 1, strict=True)
    line = Channels.in_a_line(
        names or [f"{row:0{width}}{column:0{width}}" for row, column in cells],
        _listed(R),
        _listed(z),
    )
    (dR_0, dR_1), (dz_0, dz_1) = ([_usual_step(each, axis) for axis in (0, 1)] for each in (R, z))
    if abs(dz_1) + abs(dR_0) > abs(dz_0) + abs(dR_1):
        rows, columns, dz_0, dR_1 = columns, rows, dz_1, dR_0
    rows = rows.max() - rows if dz_0 < 0 else rows
    columns = columns.max() - columns if dR_1 > 0 else columns
    places = zip(line.streamed, rows.ravel().tolist(), columns.ravel().tolist(), strict=True)
    return Channels([Channel(c.name, row, column, c.R, c.z) for c, row, column in places])


def _usual_step(values: NDArray[Any], axis: int) -> float:
    steps = np.diff(values, axis=axis)
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) if steps.size else 0.0
