"""Stops a run with chunks in flight, so that a test can strike at a known moment.

The gate holds a run at two places. Workers wait inside a plug-in analysis, with their chunk partly
stored and not acked. Generators wait before they send a chunk, so that the run cannot end. A test
asks for the `gate` fixture, and goes like this::

    config = configure(analysis=GATED_ANALYSES)
    gate.hold(2)
    generator = launch.role("generator", config)
    processor = launch.role("processor", config)
    run = gate.wait_in_flight(tmp_path / "runs")  # Chunks 0 and 1 are stored, and no others.
    gate.kill(processor)
    gate.open()

Chunks must have 1000 samples, and the recording must start at time 0.
"""

import fcntl
from pathlib import Path

from tests.support.processes import wait_for
from tests.support.roles import run_under_way

HOOKS_FOLDER = Path(__file__).parent / "gate_hooks"
GATE_ANALYSIS = {"kind": "gate_hooks:first_sample", "name": "first_sample"}
# The default analyses, and the gate's.
GATED_ANALYSES = ["cross_power", "coherence", "cross_phase", "cross_correlation", GATE_ANALYSIS]
N_IN_FLIGHT = 5


class Gate:
    """The test's control over the workers and generators that it starts. It begins open."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self._first_held = None
        self._reach = 0

    def hold(self, chunk, reach=0):
        """Let the chunks before `chunk` be stored, and no others.

        `reach` is the number of later chunks that a filter needs before it can work on a chunk.
        """
        self._reach = reach
        for marker in self.folder.glob("sent-*"):  # These may be of an earlier shot.
            marker.unlink()
        self.hold_workers(chunk)
        self.hold_generators(chunk + reach)

    def hold_workers(self, chunk):
        """Make workers wait with this chunk and all later ones."""
        self._first_held = chunk
        self._write("workers", chunk)

    def hold_generators(self, chunk):
        """Make generators wait before they send this chunk."""
        self._write("generators", chunk)

    def wait_in_flight(self, store, run_id=None):
        """After `hold`, wait until a chunk is inside a worker and others follow. Return the run.

        The earlier chunks are stored first, since a waiting worker could not finish them.
        """
        run = run_under_way(store, self._first_held, run_id)
        self.hold_generators(self._first_held + self._reach + N_IN_FLIGHT)
        wait_for(self.is_in_flight, "chunks to be in flight")
        assert run.counts["stored"] == self._first_held
        return run

    def is_in_flight(self):
        """Return whether a worker waits with a chunk, and a generator has sent later ones."""
        follower = self._first_held + self._reach + 2
        return (self.folder / f"sent-{follower}").exists() and bool(self.held_chunks())

    def wait_until_held(self):
        """Wait until a chunk is inside a worker. This serves where there is no generator."""
        wait_for(self.held_chunks, "a chunk to be inside a worker")

    def held_chunks(self):
        """Return the chunks with which living workers wait at this moment."""
        chunks = []
        for path in self.folder.glob("held-*"):
            with path.open() as marker:
                try:
                    fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    chunks.append(int(path.name.removeprefix("held-")))
        return [chunk for chunk in chunks if chunk >= self._first_held]

    def kill(self, *commands):
        """Kill commands, and assert that a chunk was inside a worker at the time."""
        assert self.held_chunks()
        for command in commands:
            assert command.process.poll() is None, command.log
        for command in commands:
            command.kill()

    def wait_until_workers_died(self):
        """Wait until no worker is left that could finish its chunk when the gate opens."""
        wait_for(lambda: not self.held_chunks(), "the waiting workers to die")

    def release_workers(self):
        """Let workers finish what they are sent. Generators still wait, so the run cannot end."""
        (self.folder / "workers").unlink(missing_ok=True)

    def open(self):
        """Let the run go on to its end."""
        self.release_workers()
        (self.folder / "generators").unlink(missing_ok=True)

    def _write(self, name, chunk):
        draft = self.folder / "draft"
        draft.write_text(str(chunk))
        draft.replace(self.folder / name)
