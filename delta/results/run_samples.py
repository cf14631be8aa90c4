"""The methods of `delta.Run` that answer from its stored samples."""

from abc import ABC, abstractmethod

from delta.results.snapshot import RunSnapshot


class SampleMethods(ABC):
    """The part of `Run` that reads and analyses the stored samples."""

    @abstractmethod
    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""

    @property
    def has_samples(self) -> bool:
        """Whether the run keeps its samples. Runs of format 1 do not, nor those without `samples`.

        Examples
        --------
        >>> run.has_samples
        True
        """
        return self._refresh().has_samples
