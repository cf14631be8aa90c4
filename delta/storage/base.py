"""The base class of all stores, which is the contract that a new store must fulfil."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from delta.config.storage_settings import StorageSettings
from delta.errors import DamageError, InputError, StoreError, SupersededError
from delta.model.output import Output
from delta.storage.ledger import Entry
from delta.storage.overview import Inventory, Overview
from delta.storage.record import Record, State
from delta.storage.rows import Rows


class PartKey(NamedTuple):
    """The address of one stored array: one part of one analysis's result for one chunk.

    A chunk's samples are stored in the same way, as the only part of the output `Record.samples`.

    Attributes
    ----------
    run_id : str
        The run's name in its store.
    output : Output
        The analysis's result: its `name`, which is unique in the run, its `dtype`, and the
        `row_shape` of each row. A row belongs to one pair or channel.
    chunk : int
        The chunk's number, from 0.
    part : int
        The part's number, from 0. It holds the rows ``output.rows(part)``.
    """

    run_id: str
    output: Output
    chunk: int
    part: int

    @property
    def nbytes(self) -> int:
        """The size of the array."""
        return len(self.output.rows(self.part)) * self.output.row_bytes


class Damage(NamedTuple):
    """A stored thing that does not read back as it was written.

    Attributes
    ----------
    where : str
        The file, line or document, such as "ledger.jsonl, line 3".
    fault : str
        What is wrong with it, such as "its checksum does not match".
    """

    where: str
    fault: str

    def __str__(self) -> str:
        return f"{self.where}: {self.fault}"


class Store(ABC):
    """A place that keeps runs. Subclass it, and add an entry to `delta.registry.stores.STORES`.

    A run consists of a `Record` (what is known at its start), a `State` (its status), a ledger
    with an `Entry` for each chunk, and an array for each `PartKey`. The first three are msgspec
    structs, which ``msgspec.json`` encodes and decodes.

    Every store keeps these rules:

    - A write is durable when it returns, because the sender may then forget the chunk.
    - Several threads and processes use a store at once. The processor's first rank writes the
      record, the state, the ledger and the samples, the workers write the results, and anyone may
      read.
    - A store is pickled to reach the workers, so it connects on first use and pickles no
      connection. Making one changes nothing at its location.
    - A failure to read or write raises `StoreError`, and a wrong setting raises `InputError`.
      The message says what to do about it, and holds no password.

    A store with checksums checks all that it reads, raises `damage_error` for an array that has
    changed, and overrides `missing_chunks`, `check`, `find_damage` and `repair`. One that can tell
    may raise `superseded_error` instead of writing, once a later attempt than its own has begun.

    To keep a run's modes and events, a store sets `keeps_documents`, and overrides `put_document`
    and `get_document`. Without that, they are computed whenever they are asked for.

    Parameters
    ----------
    location : str
        The absolute path of the store's folder, or its URI. A reader knows nothing else, so any
        further parameter of a subclass needs a default.

    Attributes
    ----------
    keeps_arrays : bool
        False if `put` discards the arrays.
    keeps_ledger : bool
        False if the record, the state and the ledger are discarded as well.
    keeps_documents : bool
        False if `put_document` discards the documents.
    can_be_shared : bool
        Whether several receivers can write one run, as `join` describes.
    """

    keeps_arrays = True
    keeps_ledger = True
    keeps_documents = False
    can_be_shared = False

    def __init__(self, location: str = "") -> None:
        self.location = location

    @classmethod
    def from_settings(cls, settings: StorageSettings) -> "Store":
        """Return the store that a config's section `storage` writes to.

        Override this if the store needs more settings than its location.
        """
        return cls(require_location(settings))

    @abstractmethod
    def __str__(self) -> str:
        """Return the store's location for messages and logs, without any password."""

    @abstractmethod
    def require_writable(self) -> None:
        """Raise InputError or StoreError unless runs can be written here.

        This is called before a run starts, and by the commands `check` and `doctor`. It may prepare
        the store, for example by creating tables or indexes.
        """

    def preload(self) -> None:  # noqa: B027  (most stores need not)
        """Load what `create` needs, while the processor would only wait for its sender."""

    def free_bytes(self) -> int | None:
        """Return the free space for arrays in bytes, or None if it is not known."""
        return None

    @abstractmethod
    def has(self, run_id: str) -> bool:
        """Return whether this name is taken, by a run or by anything that would block one."""

    @abstractmethod
    def create(self, record: Record, state: State) -> None:
        """Add a new run with an empty ledger, either completely or not at all.

        Parameters
        ----------
        record : Record
            The run's description, with its name in `record.run_id`.
        state : State
            The state of its first attempt, which has the number 0.

        Raises
        ------
        InputError
            `name_taken_error`, if the name is taken. Of two processes that race for one name,
            exactly one succeeds.
        """

    @abstractmethod
    def take_over(self, run_id: str, state: State) -> bool:
        """Begin a new attempt at an existing run, in order to resume it.

        Parameters
        ----------
        run_id : str
            The run's name.
        state : State
            The new state, whose `attempt` is one more than that of the stored state.

        Returns
        -------
        bool
            Whether the attempt is the caller's. Of two processes that race for one attempt,
            exactly one gets True.
        """

    def join(self, run_id: str, attempt: int, receiver: int) -> None:  # noqa: B027
        """Begin to write as one of several receivers of an attempt that has begun.

        Each of them calls `put_entry`. They also need `put_document`, to hear of each other.
        """

    def merge_ledgers(self, run_id: str) -> None:  # noqa: B027  (most stores keep only one)
        """Gather the entries of several receivers, which have finished. The caller writes on."""

    def is_latest(self, run_id: str, attempt: int) -> bool:
        """Return whether no later attempt than this one has taken over the run."""
        return self.state(run_id).attempt == attempt

    @abstractmethod
    def put_record(self, record: Record) -> None:
        """Replace a run's record. A live run does so, since its length is not known at first."""

    @abstractmethod
    def put_state(self, run_id: str, state: State) -> None:
        """Replace a run's state, unless a later attempt than `state.attempt` has begun.

        The processor calls this every few seconds as a heartbeat, and when the run ends.
        """

    @abstractmethod
    def put_entry(self, run_id: str, entry: Entry) -> None:
        """Add a chunk's entry to a run's ledger, in place of any earlier entry for that chunk.

        An entry with a higher `attempt` must stay, since the caller has then been superseded.
        """

    @abstractmethod
    def put(self, key: PartKey, values: NDArray[Any]) -> None:
        """Store one array, either completely or not at all.

        A resumed run may store an array again, and the new one replaces the old. They differ only
        in the rows of a sender that was absent before.

        Parameters
        ----------
        key : PartKey
            The array's address.
        values : ndarray
            The part's rows, of type ``key.output.dtype`` and shape ``(rows, *row_shape)``. A result
            that is neither by pair nor by channel is one row, and may lack the first axis. The
            caller reuses this memory after the call.
        """

    def put_many(self, arrays: Sequence[tuple[PartKey, NDArray[Any]]]) -> None:
        """Store several arrays of one run, each as `put` does. After an error, any may be absent.

        Override this if they can share requests, or the waits for the disk.
        """
        for key, values in arrays:
            self.put(key, values)

    def put_samples(self, key: PartKey, samples: NDArray[Any], lengths: NDArray[np.int32]) -> None:
        """Store a chunk's samples, as `put` does. Override this to lay them out in another way.

        `lengths` says how many samples of each row were recorded. The others are padding. Delta
        knows this from the record and the ledger, so only other readers of the store need it.
        """
        self.put(key, samples)

    def publish_growth(self, record: Record) -> None:  # noqa: B027  (most stores need not)
        """Show a live run's samples so far to readers of the store other than Delta.

        The record has the run's present length. It must not replace the stored record.
        """

    @abstractmethod
    def run_ids(self) -> list[str]:
        """Return the names of all runs, sorted."""

    @abstractmethod
    def record(self, run_id: str) -> Record:
        """Return a run's record. Decode it with `decode_record`, which checks its version."""

    @abstractmethod
    def state(self, run_id: str) -> State:
        """Return the state of a run's latest attempt, or `State.lost` if it is damaged."""

    @abstractmethod
    def entries(self, run_id: str) -> list[Entry]:
        """Return the standing ledger entry of each chunk that has an intact one, in any order."""

    @abstractmethod
    def get(self, key: PartKey, rows: Rows) -> NDArray[Any] | None:
        """Read some rows of one stored array.

        Parameters
        ----------
        key : PartKey
            The array's address.
        rows : range or ndarray of int
            The rows to read, in rising order, counted from the part's first row.

        Returns
        -------
        ndarray or None
            The rows, of shape ``(len(rows), *key.output.row_shape)``, or None if no such array is
            stored.
        """

    def get_many(self, keys: list[PartKey], rows: Rows) -> list[NDArray[Any] | None]:
        """Return what `get` gives for each key. All keys are of one output.

        Override this if one request is faster than many.
        """
        return [self.get(key, rows) for key in keys]

    def get_samples(
        self, keys: list[PartKey], rows: Rows, columns: range
    ) -> list[NDArray[Any] | None]:
        """Return some rows and consecutive columns of what `put_samples` stored for each key.

        Override this if a part of a row can be read faster than the whole.
        """
        arrays = self.get_many(keys, rows)
        return [None if each is None else each[:, columns.start : columns.stop] for each in arrays]

    def put_document(self, run_id: str, name: str, content: bytes | None) -> None:  # noqa: B027
        """Store a JSON document that is derived from a run, whole or not at all. None removes it.

        The content has its own checksum. `delta.storage.derived` has the names.
        """

    def get_document(self, run_id: str, name: str) -> bytes | None:
        """Return what `put_document` has stored under this name, or None."""
        return None

    def locate_document(self, run_id: str, name: str) -> str:
        """Return where such a document is within its run, for messages."""
        return name

    def inventory(self, run_id: str, outputs: list[Output]) -> Inventory:
        """Return notes on what is stored of a run with these outputs, for `current_overviews`."""
        return {}

    def current_overviews(self) -> dict[str, Overview]:
        """Return the overviews of the runs that still have their state and inventory, by run.

        This must take under a millisecond a run. A list of runs reads the others in full.
        """
        return {}

    def require_arrays(self, run_id: str) -> None:  # noqa: B027  (most stores are in one place)
        """Raise StoreError if a run's arrays are kept apart, in a place that cannot be found."""

    def missing_chunks(self, run_id: str, output: Output, chunks: Iterable[int]) -> set[int]:
        """Return those of the chunks for which a part of an output is absent or of a wrong size.

        A run's status depends on this, so it must be quick and read no arrays. By default, nothing
        is taken to be missing.
        """
        return set()

    def check(self, key: PartKey) -> None:
        """Read all that is stored of one array, and raise DamageError if it is not as written."""
        if self.get(key, range(len(key.output.rows(key.part)))) is None:
            raise self.damage_error(key, "it is missing")

    def find_damage(self, run_id: str) -> list[Damage]:
        """Return what is damaged in a run apart from its arrays, such as entries and metadata."""
        return []

    def repair(self, run_id: str) -> None:  # noqa: B027  (a store that finds no damage need not)
        """Rewrite or remove all that `find_damage` reports. The caller has taken the run over."""

    def locate(self, key: PartKey) -> str:
        """Return the file or the document that holds an array, for messages."""
        return f"part {key.part} in {self}"

    def damage_error(self, key: PartKey, fault: str, where: str | None = None) -> DamageError:
        """Return the error for a damaged array. `fault` is a clause, such as "it is missing".

        `where` is the damaged file, if that is not the one that `locate` gives.
        """
        damage = Damage(where or self.locate(key), fault)
        error = DamageError(
            f"chunk {key.chunk} of {key.output.name} in run {key.run_id} is damaged ({damage}): "
            "list all damage with `python -m delta verify`, and repair it by resuming the run with "
            f"--run-id {key.run_id}"
        )
        error.damage = damage
        return error

    def superseded_error(self, run_id: str) -> SupersededError:
        """Return the error for a write of an attempt that another has taken over from."""
        return SupersededError(
            f"another processor has taken over run {run_id}, because this one was silent: "
            "leave the run to that one"
        )

    def close(self) -> None:  # noqa: B027  (most stores hold nothing open)
        """Release any connection. A closed store connects again when it is next used."""

    def name_taken_error(self, run_id: str) -> InputError:
        """Return the error that `create` raises for a name that is taken."""
        return InputError(f"the name {run_id} is taken in {self}: choose another --run-id")


def require_location(settings: StorageSettings) -> str:
    """Return the URI or the folder that the settings give, or raise InputError if there is none."""
    spec = settings.spec
    location = settings.effective_uri if spec.uses_uri else settings.path
    if location:
        return location
    key = "uri" if spec.uses_uri else "path"
    alternative = f", or set {spec.uri_variable}" if spec.uri_variable else ""
    raise InputError(f"storage.{key} is missing: add it{alternative}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into a StoreError that names the path being written."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"cannot write {path} ({error.strerror or error}): "
            "mend that, or choose another storage.path"
        ) from None


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Yield the path, and turn a failure to read or decode it into a StoreError."""
    try:
        yield path
    except (OSError, msgspec.DecodeError) as error:
        raise StoreError(
            f"cannot read {path} ({getattr(error, 'strerror', None) or error}): "
            "check that the run's files are whole and readable"
        ) from None
