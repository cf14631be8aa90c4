"""The table of stores, which keep runs."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StoreSpec:
    """What the config needs to know about one value of `storage.backend`."""

    keeps_arrays: bool = True
    uses_uri: bool = False
    default_path: str | None = None


STORES = {
    "local": StoreSpec(default_path="runs"),
    "mongo": StoreSpec(uses_uri=True),
    "null": StoreSpec(keeps_arrays=False),
}
