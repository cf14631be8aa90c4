"""Arranges any list of pairs into the quads and tiles of kernels/cross.pxi."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import instruction_set

# Quads go through a tile's cmp channels with 8 ref channels at a time, which stay in L1 cache.
STRIP_REFS, TILE_CMPS = 8, 16


@dataclass(frozen=True, eq=False)
class Tiling:
    n_channels: int
    quads_per_tile: int
    ref: NDArray[np.int32]
    cmp: NDArray[np.int32]
    quads: NDArray[np.int32]  # (quad, 4): two ref channels, then two cmp channels
    members: NDArray[np.int32]  # (pair, 4): output row, place in its tile, ref, cmp
    member_starts: NDArray[np.int32]  # where each tile's members start, and the last end


def tile_pairs(ref: NDArray[np.int32], cmp: NDArray[np.int32], n_channels: int) -> Tiling:
    if not len(ref) or min(ref.min(), cmp.min()) < 0 or max(ref.max(), cmp.max()) >= n_channels:
        raise ValueError(f"pairs must be given, and lie among {n_channels} channels")
    # At nfft 512 a tile's sums take half of L2 cache, which is 1 MiB or more where AVX-512 is.
    tile_refs = STRIP_REFS * (2 if instruction_set() == "avx512" else 1)
    per_tile = tile_refs * TILE_CMPS // 4
    tile = (ref // tile_refs).astype(np.int64) * n_channels + cmp // TILE_CMPS
    column = (ref % tile_refs // STRIP_REFS * TILE_CMPS + cmp % TILE_CMPS) // 2
    key = tile * per_tile + column * (STRIP_REFS // 2) + ref % STRIP_REFS // 2
    rows = np.argsort(key, kind="stable")
    x, y = ref[rows], cmp[rows]

    opens_quad = np.diff(key[rows], prepend=-1) != 0
    quad = np.cumsum(opens_quad) - 1
    first_x, first_y = x[opens_quad] & ~1, y[opens_quad] & ~1
    quads = np.stack([first_x, first_x + 1, first_y, first_y + 1], axis=1).clip(max=n_channels - 1)
    place = quad % per_tile * 4 + x % 2 * 2 + y % 2
    starts = np.searchsorted(quad, np.arange(0, len(quads) + per_tile, per_tile))
    members = np.stack([rows, place, x, y], axis=1, dtype=np.int32, casting="same_kind")
    members = members[np.argsort(quad // per_tile * len(rows) + rows)]  # to write in order
    return Tiling(
        n_channels, per_tile, ref, cmp, quads.astype(np.int32), members, starts.astype(np.int32)
    )
