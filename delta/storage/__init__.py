"""Where runs are kept. docs/results.md describes the stored format."""

import os
from pathlib import Path

from delta.config.storage_settings import MONGO_URI_VARIABLE, StorageSettings
from delta.errors import InputError
from delta.storage.base import PartKey, Store
from delta.storage.local.store import LocalStore
from delta.storage.null import NullStore

__all__ = ["PartKey", "Store", "store_at", "store_for"]


def store_for(settings: StorageSettings) -> Store:
    """The store that a config writes to."""
    folder = Path(settings.path) if settings.path else None
    if settings.backend == "mongo":
        if not settings.effective_uri:
            raise InputError(f"storage.uri is missing: add it, or set {MONGO_URI_VARIABLE}")
        folder = folder if settings.datastore == "files" else None
        return _mongo(settings.effective_uri, folder, settings.retry_s)
    if folder is None:
        return NullStore()
    return LocalStore(folder, keeps_arrays=settings.backend == "local")


def store_at(where: str | os.PathLike[str]) -> Store:
    """The store to read at a folder or a MongoDB URI."""
    if isinstance(where, str) and "://" in where:
        return _mongo(where, None)
    folder = Path(where).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"{where}: no such folder: give a config's storage.path, or a MongoDB URI")
    return LocalStore(folder)


def _mongo(uri: str, folder: Path | None, retry_s: float = 0.0) -> Store:
    from delta.storage.mongo.store import MongoStore  # only its users pay for importing pymongo

    return MongoStore(uri, folder, retry_s)
