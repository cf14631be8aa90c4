"""What a header says of the ways in which a generator reduces a stream: ranking and rounding."""

from msgspec import Struct

from delta.model.chunkset import ChunkSet, Index

# In a ledger entry's reason, these words begin the reason of a chunk that was not sent.
LEFT_AT_SITE = "left at the site by triage"


class Ranking(Struct, frozen=True):
    """The scores that triage has given a recorded shot's chunks.

    Attributes
    ----------
    method : str
        The name of the score.
    scores : list of float
        Each chunk's score. A higher one is more interesting.
    order : list of int
        The chunks that are sent, the first first. The others stay at the site.
    """

    method: str
    scores: list[float]
    order: list[Index]

    @property
    def withheld(self) -> ChunkSet:
        """The chunks that are not sent."""
        return ChunkSet.below(len(self.scores)) - ChunkSet.of(*self.order)


class Rounding(Struct, frozen=True):
    """How the samples of a lossy stream have been rounded.

    Attributes
    ----------
    tolerance : float
        No sample has changed by more than this share of its channel's noise.
    steps : list of float
        Each channel's step, in the unit of the samples. A sample has changed by half of it at most.
        It is 0 for a channel that is exact. In a quieter chunk the step is finer.
    """

    tolerance: float
    steps: list[float]

    def __str__(self) -> str:
        return (
            f"the samples are lossy: each was rounded to within {self.tolerance:g} of its "
            "channel's noise"
        )


def best_first(scores: list[float]) -> list[int]:
    """Return the chunks in the order of falling score. Equal ones keep their order."""
    return sorted(range(len(scores)), key=lambda index: -scores[index])
