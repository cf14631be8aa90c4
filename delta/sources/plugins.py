"""Sources that other packages add. docs/sources.md says how to write one."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import numpy as np

from delta.config.source_settings import SourceSettings
from delta.errors import DeltaError, InputError, describe
from delta.model.names import match_name
from delta.sources.files.array import ArraySource
from delta.sources.files.formats import Sliceable

GROUP = "delta.sources"


def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP)}


def find(kind: str) -> EntryPoint | None:
    points = installed()
    return points.get(match_name(kind, points))


class PluginSource(ArraySource):
    """Its reader gives what a .npz file would."""

    needs_file = False

    def _arrays(
        self, settings: SourceSettings, shot: int | None
    ) -> tuple[Sliceable, Mapping[str, Sliceable]]:
        point = find(settings.kind)
        assert point
        found = point.load()(self.path if settings.path else None, shot, **settings.options)
        if isinstance(found, AbstractContextManager):
            found = self._resources.enter_context(found)
        if "data" not in found:
            raise InputError(f'{point.value} gave no "data": return the samples under that name')
        arrays = {key: _sliceable(found[key]) for key in ("data", *self.BESIDE) if key in found}
        return arrays["data"], arrays

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except DeltaError as error:
            raise InputError(f"{self.name}: {error}") from None
        except Exception as error:  # noqa: BLE001  (another package's, and so of any kind)
            raise InputError(
                f"{self.name}: its reader failed ({describe(error)}): check source.path and "
                "source.options"
            ) from None


def _sliceable(value: Any) -> Any:
    return value if hasattr(value, "shape") and hasattr(value, "dtype") else np.asarray(value)
