"""The store that keeps nothing, for measuring everything else."""

from typing import Any, NoReturn

from delta.errors import StoreError
from delta.storage.base import Store


class NullStore(Store):
    """Given a path, the null backend is instead a LocalStore that keeps the ledger alone."""

    keeps_arrays = keeps_ledger = False

    def __str__(self) -> str:
        return "the null store"

    def free_bytes(self) -> None:
        return None

    def has(self, run_id: str) -> bool:
        return False

    def is_latest(self, run_id: str, attempt: int) -> bool:
        return True

    def run_ids(self) -> list[str]:
        return []

    def _discard(self, *_: Any, **__: Any) -> None:
        pass

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise StoreError("the null store keeps nothing: give it a storage.path to keep the ledger")

    require_writable = create = put_record = put_state = put_entry = put = _discard
    take_over = record = state = entries = get = _refuse
