"""Arranges any list of pairs into the quads and tiles of kernels/cross.pxi."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A full tile is 8 ref x 16 cmp channels: at nfft 512 its sums take half of a 512 KiB cache.
TILE_REFS, TILE_CMPS = 8, 16
QUADS_PER_TILE = TILE_REFS * TILE_CMPS // 4


@dataclass(frozen=True)
class Tiling:
    n_channels: int
    ref: NDArray[np.int32]
    cmp: NDArray[np.int32]
    quads: NDArray[np.int32]  # (quad, 4): two ref channels, then two cmp channels
    members: NDArray[np.int32]  # (pair, 4): output row, place in its tile, ref, cmp
    member_starts: NDArray[np.int32]  # where each tile's members start, and the last end


def tile_pairs(ref: NDArray[np.int32], cmp: NDArray[np.int32], n_channels: int) -> Tiling:
    if not len(ref) or min(ref.min(), cmp.min()) < 0 or max(ref.max(), cmp.max()) >= n_channels:
        raise ValueError(f"pairs must be given, and lie among {n_channels} channels")
    tile = (ref // TILE_REFS).astype(np.int64) * n_channels + cmp // TILE_CMPS
    key = tile * QUADS_PER_TILE + ref % TILE_REFS // 2 * (TILE_CMPS // 2) + cmp % TILE_CMPS // 2
    rows = np.argsort(key, kind="stable")
    x, y = ref[rows], cmp[rows]

    opens_quad = np.diff(key[rows], prepend=-1) != 0
    quad = np.cumsum(opens_quad) - 1
    first_x, first_y = x[opens_quad] & ~1, y[opens_quad] & ~1
    quads = np.stack([first_x, first_x + 1, first_y, first_y + 1], axis=1).clip(max=n_channels - 1)
    place = quad % QUADS_PER_TILE * 4 + x % 2 * 2 + y % 2
    starts = np.searchsorted(quad, np.arange(0, len(quads) + QUADS_PER_TILE, QUADS_PER_TILE))
    members = np.stack([rows, place, x, y], axis=1, dtype=np.int32, casting="same_kind")
    return Tiling(n_channels, ref, cmp, quads.astype(np.int32), members, starts.astype(np.int32))
