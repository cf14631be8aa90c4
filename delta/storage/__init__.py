"""The stores that keep runs, and the functions that choose one from the table of stores.

docs/results.md describes the stored format.
"""

import os
from pathlib import Path
from pkgutil import resolve_name

from delta.config.storage_settings import StorageSettings
from delta.errors import InputError
from delta.registry.stores import DEFAULT_FOLDER_STORE, DEFAULT_URI_STORE, STORES, StoreSpec
from delta.storage.base import PartKey, Store

__all__ = ["PartKey", "Store", "is_run_folder", "store_at", "store_for"]


def store_for(settings: StorageSettings) -> Store:
    """Return the store that a config's section `storage` writes to."""
    return _load_class(settings.spec).from_settings(settings)


def store_at(where: str | os.PathLike[str]) -> Store:
    """Return the store to read at a folder or a URI.

    A URI's scheme chooses the store, and so does a marker file in a folder.
    """
    specs = STORES.values()
    if isinstance(where, str) and "://" in where:
        scheme = where.partition("://")[0]
        matching = (spec for spec in specs if scheme in spec.uri_schemes)
        return _load_class(next(matching, DEFAULT_URI_STORE))(where)
    folder = Path(where).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"{where}: no such folder: give a config's storage.path, or a MongoDB URI")
    matching = (spec for spec in specs if _has_file(folder, spec.marker_file))
    return _load_class(next(matching, DEFAULT_FOLDER_STORE))(str(folder))


def is_run_folder(where: str | os.PathLike[str]) -> bool:
    """Return whether this is a single run's folder: its parent is the store, its name the id."""
    return any(_has_file(where, spec.run_marker_file) for spec in STORES.values())


def _has_file(folder: str | os.PathLike[str], name: str | None) -> bool:
    # Path.is_file would raise for a URI that is too long to be a path.
    return name is not None and os.path.isfile(Path(folder, name))  # noqa: PTH113


def _load_class(spec: StoreSpec) -> type[Store]:
    store_class: type[Store] = resolve_name(spec.store_class)
    return store_class
