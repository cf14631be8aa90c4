"""The order in which kernels/cross.pxi computes pairs, chosen to reuse registers and caches.

A quad is the four pairs of 2 ref and 2 cmp channels, whose sums fill the CPU's registers. A tile
is a run of quads whose sums stay in cache.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import instruction_set

# Quads go through a tile's cmp channels with 8 ref channels at a time, which stay in L1 cache.
STRIP_REFS = 8
TILE_CMPS = 16


@dataclass(frozen=True, eq=False)
class Tiling:
    """A list of pairs, arranged into quads and tiles for the cross-spectrum kernel.

    Attributes
    ----------
    n_channels
        The number of channels that the pairs are taken from.
    quads_per_tile
        The number of quads in every tile but the last.
    ref, cmp
        The two channels of each pair, in the order of the results.
    quads
        For each quad, its two ref channels and then its two cmp channels. The shape is (quad, 4).
    members
        For each pair, tile by tile: its output row, its index in the tile, its ref and its cmp.
        The shape is (pair, 4).
    member_starts
        The row of `members` at which each tile starts, and then the number of rows.
    """

    n_channels: int
    quads_per_tile: int
    ref: NDArray[np.int32]
    cmp: NDArray[np.int32]
    quads: NDArray[np.int32]
    members: NDArray[np.int32]
    member_starts: NDArray[np.int32]


def tile_pairs(ref: NDArray[np.int32], cmp: NDArray[np.int32], n_channels: int) -> Tiling:
    """Arrange the pairs (ref[i], cmp[i]), whose channels lie below `n_channels`, into tiles."""
    if not len(ref) or min(ref.min(), cmp.min()) < 0 or max(ref.max(), cmp.max()) >= n_channels:
        raise ValueError(f"pairs must be given, and lie among {n_channels} channels")
    # At nfft 512 a tile's sums take half of L2 cache, which is 1 MiB or more where AVX-512 is.
    tile_refs = STRIP_REFS * (2 if instruction_set() == "avx512" else 1)
    per_tile = tile_refs * TILE_CMPS // 4
    tile = (ref // tile_refs).astype(np.int64) * n_channels + cmp // TILE_CMPS
    column = (ref % tile_refs // STRIP_REFS * TILE_CMPS + cmp % TILE_CMPS) // 2
    key = tile * per_tile + column * (STRIP_REFS // 2) + ref % STRIP_REFS // 2
    # Pairs with the same key form a quad, and the keys rise in the order of computing.
    rows = np.argsort(key, kind="stable")
    x = ref[rows]
    y = cmp[rows]

    starts_quad = np.diff(key[rows], prepend=-1) != 0
    quad = np.cumsum(starts_quad) - 1
    first_x = x[starts_quad] & ~1  # A quad starts at an even channel on each side.
    first_y = y[starts_quad] & ~1
    quads = np.stack([first_x, first_x + 1, first_y, first_y + 1], axis=1).clip(max=n_channels - 1)
    index_in_tile = quad % per_tile * 4 + x % 2 * 2 + y % 2
    starts = np.searchsorted(quad, np.arange(0, len(quads) + per_tile, per_tile))
    members = np.stack([rows, index_in_tile, x, y], axis=1, dtype=np.int32, casting="same_kind")
    # Sort each tile's pairs by output row, so that the results are written in order.
    members = members[np.argsort(quad // per_tile * len(rows) + rows)]
    return Tiling(
        n_channels, per_tile, ref, cmp, quads.astype(np.int32), members, starts.astype(np.int32)
    )
