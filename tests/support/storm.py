"""Three real roles, and the faults that are done to them."""

import json
import random
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pymongo

import delta
from delta.errors import DeltaError
from tests.support.gate import GATED_ANALYSES
from tests.support.mongod import small_server
from tests.support.processes import TIMEOUT_S, hop, wait_for
from tests.support.proxy import CONTROL, DATA, Proxy
from tests.support.records import check_noise_run, noise_source, stored_run

ROLES = ("generator", "middleman", "processor")
DEAD_AFTER_S = 1.5
RUN_ID = "stormy"
# A fault finds this many chunks sent and not stored. The spool holds only six of them,
# so that both hops have chunks that are not acked.
N_IN_FLIGHT = 9
SMALL_SPOOL = {"max_gb": 130e-6}
# From one fault to the next. It exceeds N_IN_FLIGHT, so the next fault's chunks are sent after this
# one, and reach a worker only if the whole chain has recovered.
CHUNKS_PER_FAULT = 11


class Chain:
    """A generator, a middleman and a processor, to which `strike` does faults.

    A role that dies is started again with the same command, as its user would. By the `gate`, each
    fault finds chunks in flight. `store` is "local", or one of MongoDB's datastores.
    """

    def __init__(self, launch, seed, *, n_chunks, gate, store, engines):
        self.launch = launch
        self.random = random.Random(seed)
        self._folder = launch.folder
        self._store = store
        self._gate = gate
        self._first_held = 2
        self._resources = ExitStack()
        source, self.samples = noise_source(self._folder, n_samples=1000 * n_chunks)
        hops = {
            "transport": hop(engines[0], dead_after_s=DEAD_AFTER_S),
            "relay": hop(engines[1], dead_after_s=DEAD_AFTER_S, archive="archive.h5"),
        }
        self.proxies = {
            key: self._resources.enter_context(Proxy(settings["params"]["Port"]))
            for key, settings in hops.items()
            if settings["engine"] == "DataMan"
        }
        self.location = self._folder / "runs"
        storage = {}
        if store != "local":
            (self._folder / "db").mkdir()
            self._mongod = self._resources.enter_context(small_server(self._folder / "db"))
            self.location = self._mongod.uri("storm")
            storage = {
                "backend": "mongo",
                "uri": self.location,
                "datastore": store,
                "path": "arrays",
            }
        self._settings = {"source": source, "stft": {"nfft": 64}}
        self._settings |= {"analysis": GATED_ANALYSES, "spool": SMALL_SPOOL}
        gate.hold(self._first_held)
        self._config = launch.config(**self._settings, **hops, storage=storage)
        self.roles = {}
        # This maps each stored chunk to its ledger entry as it was first seen.
        self._first_entries = {}
        for role in ROLES:
            self.start(role)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._resources.close()

    def start(self, role):
        """Start a role, or start it again."""
        words = ["--run-id", RUN_ID] if role == "processor" else []
        key = {"middleman": "transport", "processor": "relay"}.get(role)
        if key in self.proxies:
            words.append(f"--set={key}.params.Port={self.proxies[key].port}")
        ranks = 2 if role == "processor" else None
        self.roles[role] = self.launch.role(role, self._config, *words, ranks=ranks)

    @property
    def has_ended(self):
        """Whether the processor has completed the run."""
        return self.roles["processor"].process.poll() == 0

    def n_stored(self):
        """Count the stored chunks, and check that none was ever stored again."""
        try:
            with delta.open_run(self.location, RUN_ID) as run:
                stored = [entry for entry in run.ledger if entry.fate == "stored"]
        except DeltaError:  # There is no run yet.
            return 0
        assert len(stored) >= len(self._first_entries)
        for entry in stored:
            assert self._first_entries.setdefault(entry.chunk, entry) == entry
        return len(stored)

    def await_progress(self):
        """Wait until one more chunk is stored, or the run has ended."""
        before = self.n_stored()
        self._wait_for(lambda: self.n_stored() > before or self.has_ended, "a chunk to be stored")

    def await_in_flight(self):
        """Wait until the gate holds a chunk inside a worker, with others behind it."""
        self._gate.hold_generators(self._first_held + N_IN_FLIGHT)
        self._wait_for(self._gate.is_in_flight, "chunks to be in flight")
        assert self.n_stored() <= self._first_held

    def _wait_for(self, condition, what):
        def is_met():
            self._require_no_failure()
            return condition()

        try:
            wait_for(is_met, what, min_interval_s=0.1)
        except AssertionError as error:
            error.add_note(self.logs())
            raise

    def _release_in_flight(self):
        """Let the chunks that a fault has caught go on."""
        self._first_held += CHUNKS_PER_FAULT
        self._gate.hold_workers(self._first_held)

    def strike(self, name, target):
        """Do a fault, and return whether its victim was there to be hit."""
        assert self._gate.held_chunks()
        return not self.has_ended and getattr(self, f"_{name}")(target)

    def finish(self):
        """Wait for the end, and check that nothing is lost, doubled or left behind."""
        self._gate.open()
        while not self.has_ended:
            self.await_progress()
        for role in ROLES[:2]:  # Every fault came before the last chunks were sent.
            assert self.roles[role].process.wait(TIMEOUT_S) == 0, self.roles[role].log
        self.launch.leaves_nothing()
        self.launch.require_no_traceback()
        with delta.open_run(self.location, RUN_ID) as run:
            check_noise_run(run, self.samples)
            self._require_equal_to_undisturbed(run)
        assert self.n_stored() == self.samples.shape[1] // 1000
        if self._store == "local":
            self._require_once_in_files()
        else:
            self._require_once_in_mongo()
        with h5py.File(self._folder / "archive.h5") as archive:
            np.testing.assert_array_equal(archive["data"], self.samples)
        patterns = ["*.partial", "*.parts", "*.samples"]
        leftovers = [path for pattern in patterns for path in self._folder.rglob(pattern)]
        assert not leftovers, leftovers

    def logs(self):
        """Return the logs of the roles that were started last."""
        return "\n".join(command.log for command in self.roles.values())

    def _require_no_failure(self):
        assert not any(command.process.poll() for command in self.roles.values())

    def _require_equal_to_undisturbed(self, run):
        storage = {"path": self._folder / "undisturbed"}
        undisturbed = stored_run(self._folder, **self._settings, storage=storage)
        for name in undisturbed:
            np.testing.assert_array_equal(run[name], undisturbed[name])

    def _require_once_in_files(self):
        lines = Path(self.location, RUN_ID, "ledger.jsonl").read_text().splitlines()
        assert sorted(json.loads(line)["chunk"] for line in lines) == sorted(self._first_entries)

    def _require_once_in_mongo(self):
        # A chunk also has the summary's four parts, and its samples.
        n_results = (len(GATED_ANALYSES) + 4 + 1) * len(self._first_entries)
        with pymongo.MongoClient(self.location) as client:
            db = client.get_default_database()
            assert db.ledger.count_documents({}) == len(self._first_entries)
            assert db.results.count_documents({}) == n_results
            assert db["arrays.chunks"].count_documents({}) == n_results * (self._store == "gridfs")

    def _find_process(self, role, word, rank=None):
        for process in self.roles[role].processes():
            with suppress(psutil.Error):
                if word in process.cmdline() and rank in (None, process.environ().get("PMI_RANK")):
                    return process
        return None

    def _main_process(self, role):
        return self._find_process(role, f"delta.{role}", "0" if role == "processor" else None)

    def _signal(self, process, number):
        """Send a signal, and return whether the process was there to get it."""
        with suppress(psutil.NoSuchProcess):
            if process:
                process.send_signal(number)
                return True
        return False

    def _end_and_restart(self, role, process, number):
        """Signal one of a role's processes, and start the role again if it then fails."""
        if not self._signal(process, number):
            return False
        if number == signal.SIGTERM:  # The role finishes its chunks before it ends.
            self._release_in_flight()
        status = self.roles[role].process.wait(TIMEOUT_S)
        if number == signal.SIGKILL:
            self._release_in_flight()
        if status:
            time.sleep(self.random.uniform(0, 0.5))
            self.start(role)
        return True

    def _kill(self, role):
        return self._end_and_restart(role, self._main_process(role), signal.SIGKILL)

    def _terminate(self, role):
        return self._end_and_restart(role, self._main_process(role), signal.SIGTERM)

    def _kill_worker(self, role):
        return self._end_and_restart(
            role, self._find_process(role, f"delta.{role}", "1"), signal.SIGKILL
        )

    def _kill_helper(self, role):
        helper = self._find_process(role, "delta.transport.adios.helper")
        if not self._signal(helper, signal.SIGKILL):
            return False
        self._release_in_flight()
        return True

    def _freeze(self, role):
        """Suspend all of a role's processes for the length of an outage."""
        processes = [
            process
            for process in self.roles[role].processes()
            if self._signal(process, signal.SIGSTOP)
        ]
        self._release_in_flight()
        time.sleep(self._outage_s())
        for process in processes:
            self._signal(process, signal.SIGCONT)
        return bool(processes)

    def _link_fault(self, key, begin):
        """Begin a fault on a hop's proxy, and end it after an outage."""
        sender = "middleman" if key == "relay" else "generator"
        if self.roles[sender].process.poll() is not None:
            return False
        begin(self.proxies[key])
        self._release_in_flight()
        time.sleep(self._outage_s())
        self.proxies[key].mend()
        return True

    def _cut(self, key):
        return self._link_fault(key, lambda proxy: proxy.cut(stay_down=True))

    def _cut_data(self, key):
        return self._link_fault(key, lambda proxy: proxy.cut(DATA))

    def _stall(self, key):
        return self._link_fault(key, lambda proxy: proxy.stall(CONTROL, DATA))

    def _kill_mongod(self, _store):
        self._mongod.kill()
        self._release_in_flight()
        time.sleep(self.random.uniform(0, 1))
        self._mongod.start()
        return True

    def _outage_s(self):
        """Return a length of time that is mostly enough to be taken for dead."""
        return self.random.uniform(0.5, 1.8) * DEAD_AFTER_S
