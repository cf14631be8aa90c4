"""How much coherence unrelated signals show by chance."""

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95


def effective_segments(window: NDArray[np.float64], hop: int, n_segments: int) -> float:
    """Overlapping segments share samples, so they count as fewer independent ones (Welch, 1967)."""
    apart = np.arange(1, min(n_segments, -(-len(window) // hop)))
    shared = np.array([window[k * hop :] @ window[: -k * hop] for k in apart]) / (window @ window)
    return float(n_segments / (1 + 2 * np.sum((1 - apart / n_segments) * shared**2)))


def coherence_significance(window: NDArray[np.float64], hop: int, n_segments: int) -> float | None:
    """The level that unrelated Gaussian signals stay below in 95 % of the bins."""
    if n_segments < 2:
        return None
    spare = max(effective_segments(window, hop, n_segments) - 1, 1e-9)
    return float(np.sqrt(1 - (1 - CONFIDENCE) ** (1 / spare)))
