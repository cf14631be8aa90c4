"""What a user says about an array, where its file says nothing or is wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from delta.errors import InputError
from delta.sources.conventions.units import Unit, find_unit


@dataclass(frozen=True, kw_only=True)
class Hints:
    """The settings that decide how an array is read. They have the names of the keys of `source`.

    `prefix` is put before those names in messages.
    """

    fs: float | None = None
    time: str | Literal[False] | None = None
    time_unit: str | None = None
    length_unit: str | None = None
    axes: tuple[str, ...] | None = None
    prefix: str = "source."

    def unit(
        self, key: str, name: str, stated: str, units: Mapping[str, Unit], remarks: list[str]
    ) -> Unit | None:
        """Return the unit of the array `name`, or None if neither the user nor the file gives one.

        `key` is the setting that gives it, and `stated` is the file's text. The user's word stands,
        since nothing else could correct a wrong label, but a difference is added to `remarks`.
        """
        in_file = find_unit(stated, units)
        symbols = ", ".join(list(dict.fromkeys(unit.symbol for unit in units.values()))[:4])
        if (given := getattr(self, key)) is None:
            if stated and not in_file:
                raise InputError(
                    f"{name} is in {stated!r}, which is not a known unit: set {self.prefix}{key} "
                    f"to one of {symbols}"
                )
            return in_file
        if not (unit := find_unit(given, units)):
            raise InputError(f"{self.prefix}{key} cannot be {given!r}: use one of {symbols}")
        if in_file not in (None, unit):
            remarks.append(
                f"{name} is labelled {stated!r}, and is read in {unit.symbol} as "
                f"{self.prefix}{key} says"
            )
        return unit
