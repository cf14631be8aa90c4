"""Three real roles, and the faults that are done to them. scripts/soak.py uses this too."""

import json
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pymongo

import delta
from delta.errors import DeltaError
from tests.support.mongod import small_server
from tests.support.processes import PATIENCE_S, hop
from tests.support.proxy import CONTROL, DATA, Proxy
from tests.support.records import check_noise_run, noise_source

ROLES = ("generator", "middleman", "processor")
DEAD_AFTER_S = 1.5
RUN = "stormy"


class Chain:
    """Whichever role dies is started again with the same command, as its user would."""

    def __init__(
        self, launch, seed, *, n_chunks, slow_s, store="local", engines=("DataMan",) * 2, **of_hops
    ):
        self.launch, self.random, self.faults = launch, random.Random(seed), Counter()
        self._folder, self._slow_s, self._store = launch.folder, slow_s, store
        self._resources = ExitStack()
        source, self.samples = noise_source(self._folder, n_samples=1000 * n_chunks)
        hops = {
            "transport": hop(engines[0], dead_after_s=DEAD_AFTER_S, **of_hops),
            "relay": hop(engines[1], dead_after_s=DEAD_AFTER_S, archive="archive.h5", **of_hops),
        }
        self.proxies = {
            key: self._resources.enter_context(
                Proxy(settings["params"]["Port"], n_streams=settings.get("streams", 1))
            )
            for key, settings in hops.items()
            if settings["engine"] == "DataMan"
        }
        self.where, storage = self._folder / "runs", {}
        if store != "local":
            (self._folder / "db").mkdir()
            self._mongod = self._resources.enter_context(small_server(self._folder / "db"))
            self.where = self._mongod.uri("storm")
            storage = {"backend": "mongo", "uri": self.where, "datastore": store, "path": "arrays"}
        self._settings = {"source": source, "stft": {"nfft": 64}}
        self._config = launch.config(**self._settings, **hops, storage=storage)
        self.roles, self._first_seen, self.unneeded = {}, {}, []
        for role in ROLES:
            self.start(role)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._resources.close()

    def start(self, role):
        words = {"generator": ["--slow", self._slow_s], "processor": ["--run-id", RUN]}.get(
            role, []
        )
        key = {"middleman": "transport", "processor": "relay"}.get(role)
        if key in self.proxies:
            words.append(f"--set={key}.params.Port={self.proxies[key].port}")
        ranks = 2 if role == "processor" else None
        self.roles[role] = self.launch.role(role, self._config, *words, ranks=ranks)

    @property
    def has_ended(self):
        return self.roles["processor"].process.poll() == 0

    def n_stored(self):
        """Also makes sure that no chunk, once stored, is ever stored again."""
        try:
            with delta.open_run(self.where, RUN) as run:
                stored = [entry for entry in run.ledger if entry.fate == "stored"]
        except DeltaError:  # there is no run yet
            return 0
        assert len(stored) >= len(self._first_seen)
        for entry in stored:
            assert self._first_seen.setdefault(entry.chunk, entry) == entry
        return len(stored)

    def await_progress(self):
        before, deadline = self.n_stored(), time.monotonic() + PATIENCE_S
        while self.n_stored() == before and not self.has_ended:
            assert time.monotonic() < deadline, self.logs()
            self._require_no_failure()
            time.sleep(0.5)

    def menu(self):
        faults = [(name, role) for name in ("kill", "freeze", "terminate") for role in ROLES]
        faults += [("kill_helper", self.random.choice(ROLES)), ("kill_worker", "processor")]
        for name in ("cut", "stall", "flip", "cut_data"):
            faults += [(name, self.random.choice(list(self.proxies)))] if self.proxies else []
        return faults + [("kill_mongod", "store")] * 2 * (self._store != "local")

    def strike(self, name, target):
        """A fault counts only if its victim was there to be hit."""
        is_hit = not self.has_ended and getattr(self, f"_{name}")(target)
        self.faults[name] += is_hit
        return is_hit

    def hurry(self):
        """The generator is started again, at full speed."""
        self._slow_s = 0
        self._kill("generator")

    def finish(self):
        """Waits for the end, and checks that nothing is lost, doubled or left behind."""
        while not self.has_ended:
            self.await_progress()
        for role in ROLES[:2]:
            self._await_sender(role)
        self.launch.leaves_nothing()
        self.launch.require_no_traceback()
        with delta.open_run(self.where, RUN) as run:
            check_noise_run(run, self.samples)
            self._require_equal_to_undisturbed(run)
        assert self.n_stored() == self.samples.shape[1] // 1000
        (self._require_once_in_files if self._store == "local" else self._require_once_in_mongo)()
        with h5py.File(self._folder / "archive.h5") as archive:
            np.testing.assert_array_equal(archive["data"], self.samples)
        # A middleman that waits for a new run spools what a stream file offers it.
        patterns = ["*.partial", "*.parts"] + ["*.samples"] * ("middleman" not in self.unneeded)
        litter = [path for pattern in patterns for path in self._folder.rglob(pattern)]
        assert not litter, litter

    def logs(self):
        return "\n".join(command.log for command in self.roles.values())

    def _require_no_failure(self):
        assert not any(command.process.poll() for command in self.roles.values()), self.logs()

    def _await_sender(self, role):
        command = self.roles[role]
        try:
            assert command.process.wait(30) == 0, command.log
        except subprocess.TimeoutExpired:
            # Killed on its way out and started again, it waits for a new run.
            assert "lost the" not in command.log, command.log
            self.unneeded.append(role)
            command.signal(signal.SIGINT)
            command.process.wait()

    def _require_equal_to_undisturbed(self, run):
        config = self.launch.config(
            "calm.json", **self._settings, transport=hop("BP5"), storage={"path": "calm"}
        )
        self.launch.run(config).ends_with(0)
        calm = delta.open_run(self._folder / "calm")
        for name in calm:
            np.testing.assert_array_equal(run[name], calm[name])

    def _require_once_in_files(self):
        lines = Path(self.where, RUN, "ledger.jsonl").read_text().splitlines()
        assert sorted(json.loads(line)["chunk"] for line in lines) == sorted(self._first_seen)

    def _require_once_in_mongo(self):
        n_results = (4 + 4) * len(self._first_seen)  # four analyses, and the summary's four parts
        with pymongo.MongoClient(self.where) as client:
            db = client.get_default_database()
            assert db.ledger.count_documents({}) == len(self._first_seen)
            assert db.results.count_documents({}) == n_results
            assert db["arrays.chunks"].count_documents({}) == n_results * (self._store == "gridfs")

    def _member(self, role, word, rank=None):
        for process in self.roles[role].family():
            with suppress(psutil.Error):
                if word in process.cmdline() and rank in (None, process.environ().get("PMI_RANK")):
                    return process
        return None

    def _head(self, role):
        return self._member(role, f"delta.{role}", "0" if role == "processor" else None)

    def _signal(self, process, number):
        with suppress(psutil.NoSuchProcess):
            if process:
                process.send_signal(number)
                return True
        return False

    def _end_and_restart(self, role, process, number):
        if not self._signal(process, number):
            return False
        if self.roles[role].process.wait(PATIENCE_S):
            time.sleep(self.random.uniform(0, 0.5))
            self.start(role)
        return True

    def _kill(self, role):
        return self._end_and_restart(role, self._head(role), signal.SIGKILL)

    def _terminate(self, role):
        return self._end_and_restart(role, self._head(role), signal.SIGTERM)

    def _kill_worker(self, role):
        return self._end_and_restart(role, self._member(role, f"delta.{role}", "1"), signal.SIGKILL)

    def _kill_helper(self, role):
        return self._signal(self._member(role, "delta.transport.adios.helper"), signal.SIGKILL)

    def _freeze(self, role):
        family = [
            process
            for process in self.roles[role].family()
            if self._signal(process, signal.SIGSTOP)
        ]
        time.sleep(self._a_while())
        for process in family:
            self._signal(process, signal.SIGCONT)
        return bool(family)

    def _link_fault(self, key, begin):
        if self.roles[ROLES[key == "relay"]].process.poll() is not None:
            return False
        begin(self.proxies[key])
        time.sleep(self._a_while())
        self.proxies[key].mend()
        return True

    def _cut(self, key):
        return self._link_fault(key, lambda proxy: proxy.cut(stay_down=True))

    def _cut_data(self, key):
        return self._link_fault(key, lambda proxy: proxy.cut(DATA))

    def _stall(self, key):
        return self._link_fault(key, lambda proxy: proxy.stall(CONTROL, DATA))

    def _flip(self, key):
        before = self.proxies[key].n_flips
        return self._link_fault(key, Proxy.flip) and self.proxies[key].n_flips > before

    def _kill_mongod(self, _store):
        self._mongod.kill()
        time.sleep(self.random.uniform(0, 1))
        self._mongod.start()
        return True

    def _a_while(self):
        """Mostly long enough to be taken for dead."""
        return self.random.uniform(0.5, 1.8) * DEAD_AFTER_S
