"""The null store, which keeps nothing, so that the rest of the chain can be measured alone."""

from typing import Any, NoReturn

from delta.config.storage_settings import StorageSettings
from delta.errors import StoreError
from delta.storage.base import Store
from delta.storage.local.store import LocalStore


class NullStore(Store):
    """A store that discards every write and refuses every read."""

    keeps_arrays = False
    keeps_ledger = False

    @classmethod
    def from_settings(cls, settings: StorageSettings) -> Store:
        """Return a null store or, given a `storage.path`, a local store that keeps no arrays."""
        return LocalStore(settings.path, keeps_arrays=False) if settings.path else cls()

    def __str__(self) -> str:
        return "the null store"

    def has(self, run_id: str) -> bool:
        """Return False, because no name is ever taken."""
        return False

    def is_latest(self, run_id: str, attempt: int) -> bool:
        """Return True, because no other attempt can take over."""
        return True

    def run_ids(self) -> list[str]:
        """Return no names, because no run is kept."""
        return []

    def _discard(self, *_: Any, **__: Any) -> None:
        pass

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise StoreError("the null store keeps nothing: give it a storage.path to keep the ledger")

    require_writable = create = put_record = put_state = put_entry = put = _discard
    take_over = record = state = entries = get = _refuse
