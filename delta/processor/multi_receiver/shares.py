"""Divides a stream's chunks among its receivers. Each works the same shares out by itself."""

from collections.abc import Collection
from itertools import cycle

from delta.config.settings import Config
from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.storage import Store

# A block of consecutive chunks is this many times as long as a margin. The chunks beside it are
# received too, so that adds an eighth to the transfer.
BLOCK_MARGINS = 16


def share_of(
    receiver: int, n_receivers: int, absent: Collection[int], n_chunks: int, reach: int
) -> ChunkSet:
    """Return the chunks that one receiver stores.

    The receivers take blocks of chunks in turn, and those that are present take the blocks of the
    `absent` in turn. `reach` is the number of chunks that a margin reaches into.
    """
    length = max(min(BLOCK_MARGINS * reach, -(-n_chunks // n_receivers)), 1)
    substitutes = cycle(number for number in range(n_receivers) if number not in absent)
    blocks = []
    for first, owner in zip(range(0, n_chunks, length), cycle(range(n_receivers))):
        if (next(substitutes) if owner in absent else owner) == receiver:
            blocks.append((first, min(first + length, n_chunks) - 1))
    return ChunkSet.from_ranges(blocks)


def require_shareable(config: Config, store: Store, *, needs_number: bool = True) -> None:
    """Raise InputError unless the config has one receiver, or several can work with it."""
    if config.receivers == 1:
        return
    if not store.can_be_shared:
        raise InputError(
            f"receivers hear of each other through the store, which {store} does not allow: give "
            "it a storage.path, or choose another storage.backend"
        )
    if needs_number and config.receiver is None:
        raise InputError(
            f"the config has {config.receivers} receivers: give each processor its --receiver, "
            f"from 0 to {config.receivers - 1}, or start them as one MPI launch without "
            "-m mpi4py.futures"
        )
