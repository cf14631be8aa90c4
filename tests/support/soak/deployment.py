"""The real roles, links, disks and store of a round, and what their operator does for them."""

import os
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import psutil

from delta.bench.isolated import is_isolated
from delta.storage import store_at
from tests.support.disk import SmallDisk
from tests.support.gate import HOOKS_FOLDER, Gate
from tests.support.mongod import small_server
from tests.support.processes import Launcher, hop
from tests.support.proxy import Proxy
from tests.support.soak import shot
from tests.support.soak.plan import DEAD_AFTER_S, N_CHUNKS, NETWORK_ENGINES

RUN_ID = "soak"
PROCESSOR = ("processor", "")
# The senders run this many chunks ahead of the one at which the workers wait. That is more than
# the processor takes and than the middleman spools, so every hop has chunks that are not acked.
AHEAD = 12
SPOOLED_CHUNKS = 9
STEP = 2  # The gate moves on by this many chunks with each fault.
LATE_S = 10
REDIAL_S = 90
HANG_S = 150


class HangError(Exception):
    """The roles have not got as far as they should have."""


class Deployment:
    """The roles of a plan, which run inside a `with` block.

    Attributes
    ----------
    roles
        The latest command of each role, by (role, sender).
    proxies
        The proxy of each DataMan hop, by (hop, sender).
    disks
        The small file systems of the "store" and of the "spool".
    """

    def __init__(self, plan, folder):
        self.plan = plan
        self.setup = plan.setup
        self.folder = folder
        self.launch = Launcher(folder)
        self.gate = Gate(folder / "gate")
        self.roles = {}
        self.proxies = {}
        self._hops = {}
        self._n_requests = Counter()
        self.held_from = STEP
        self.has_full_disk = False
        self.launch.environment |= {
            "DELTA_TEST_GATE": str(self.gate.folder),
            "PYTHONPATH": os.pathsep.join([str(HOOKS_FOLDER), str(Path(__file__).parents[3])]),
        }
        if self.setup.has_secret:
            self.launch.environment["DELTA_SECRET"] = f"the secret of round {plan.seed}"

    def __enter__(self):
        with ExitStack() as self._resources:
            enter = self._resources.enter_context
            self.disks = {
                name: enter(SmallDisk(self.folder / name, 16)) for name in ("store", "spool")
            }
            self.arrays = self.location = self.disks["store"].path / "runs"
            if self.setup.store != "local":
                (self.folder / "db").mkdir()
                self.mongod = enter(small_server(self.folder / "db"))
                self.location = self.mongod.uri("soak")
            for sender in self.setup.senders:
                np.save(self.source(sender), shot.SAMPLES)
                for key, engine in self.setup.hops.items():
                    self._add_hop(key, sender, engine)
            self._resources.callback(self.launch.end_all)
            self._resources = self._resources.pop_all()
        return self

    def __exit__(self, *_):
        self._resources.close()

    def source(self, sender):
        return self.folder / f"shot{sender}.npy"

    def spool(self, role, sender):
        return self.disks["spool"].path / f"{role}{sender}"

    def start(self, role, sender="", *words):
        """Start a role, or start it again. "flush" takes the place of a producer."""
        config = self._write_config("producer" if role == "flush" else role, sender)
        if sender:
            words = "--sender", sender, *words
        if role == "processor":
            words = "--run-id", RUN_ID, *words
            command = self.launch.role(role, config, *words, ranks=self.setup.ranks)
        elif role == "producer":
            program = Path(__file__).with_name("producer.py")
            command = self.launch.start(sys.executable, "-P", program, config, sender)
        elif role == "flush":
            command = self.launch.delta("flush", "--config", config, *words)
        else:
            command = self.launch.role(role, config, *words)
        self.roles[role, sender] = command
        with (self.folder / "commands.txt").open("a") as index:
            print(time.strftime("%T"), command.log_path.name, role, sender, file=index)
        return command

    def is_running(self, role, sender=""):
        return self.roles[role, sender].process.poll() is None

    def find(self, role, sender, word, rank=None):
        """Return those of a role's processes that have this argument, and this MPI rank."""
        found = []
        for process in self.roles[role, sender].processes():
            with suppress(psutil.Error):
                if word in process.cmdline() and rank in (None, process.environ().get("PMI_RANK")):
                    found.append(process)
        return found

    def move_gate(self, n_chunks):
        """Let so many more chunks be stored. The last is kept back, so that the run cannot end."""
        self.held_from += n_chunks
        self.gate.hold_workers(self.held_from)
        self.gate.hold_generators(min(self.held_from + AHEAD, N_CHUNKS - 1))

    def sent_chunks(self):
        return {int(path.name.removeprefix("sent-")) for path in self.gate.folder.glob("sent-*")}

    def stored_chunks(self):
        with closing(store_at(self.location)) as store:
            return {entry.chunk for entry in store.entries(RUN_ID) if entry.fate == "stored"}

    def wait_for(self, condition, what, limit_s=HANG_S):
        """Look after the roles until `condition` returns something true, and return that."""
        deadline = time.monotonic() + limit_s
        while True:
            self._tend()
            cpu_before_s = time.thread_time()
            if result := condition():
                return result
            if time.monotonic() > deadline:
                raise HangError(f"waited {limit_s} s for {what}")
            time.sleep(min(0.05 + 10 * (time.thread_time() - cpu_before_s), 0.5))

    def has_ended(self):
        """Return whether the processor has ended, and is not one to start again."""
        return not self.is_running(*PROCESSOR) and not self._ran_out_of_space(PROCESSOR)

    def _tend(self):
        """Do what the logs ask of an operator. A role that ends for any other cause stays down."""
        for key in list(self.roles):
            if not self.has_full_disk and self._ran_out_of_space(key):
                self.start(*key)
        for (role, sender), command in list(self.roles.items()):
            if role == "generator" and command.process.poll() == 0 and self.is_running(*PROCESSOR):
                receiver = self.roles.get(("middleman", sender), self.roles[PROCESSOR])
                n_requests = receiver.log.count("must be sent again")
                if n_requests > self._n_requests[receiver]:
                    self._n_requests[receiver] = n_requests
                    self.start(role, sender)

    def _ran_out_of_space(self, key):
        command = self.roles[key]
        if key[0] not in ("processor", "middleman") or not command.process.poll():
            return False
        errors = [line for line in command.log.splitlines() if "error:" in line]
        disk = self.disks["store" if key == PROCESSOR else "spool"].path
        return any(str(disk) in line and "space" in line.replace(str(disk), "") for line in errors)

    def _add_hop(self, key, sender, engine):
        if engine == "SST" and not is_isolated():  # It would listen on every interface.
            engine = "DataMan"
        settings = {"dead_after_s": DEAD_AFTER_S, "redial_s": REDIAL_S}
        if self.setup.compression:
            settings["compression"] = self.setup.compression
        if engine in NETWORK_ENGINES:
            settings |= {"streams": self.setup.streams, "window_mb": 0}
        self._hops[key, sender] = settings = hop(engine, **settings)
        if engine in ("DataMan", "TCP"):
            proxy = Proxy(settings["params"]["Port"], n_streams=self.setup.streams, engine=engine)
            self.proxies[key, sender] = self._resources.enter_context(proxy)

    def _write_config(self, role, sender):
        """Write the config as one role needs it: the hop that it receives leads to the proxy."""
        setup = self.setup
        received = {"middleman": "transport", "processor": list(setup.hops)[-1]}.get(role)
        sections = {name: {} for name in setup.senders}
        for (key, name), settings in self._hops.items():
            sections[name][key] = settings
            if key == received and (proxy := self.proxies.get((key, name))):
                params = settings["params"] | {"Port": proxy.port}
                sections[name][key] = settings | {"params": params}
        config = shot.analysis_settings(setup.has_filter) | {
            "source": {"chunk_size": shot.CHUNK_SIZE},
            "spool": {"path": self.spool(role, sender)},
            "storage": {"path": self.arrays},
        }
        if not setup.is_live:
            config["source"] = shot.file_source(self.source("{sender}" * (len(sections) > 1)))
        if role == "middleman":
            chunk_gb = shot.SAMPLES[shot.ROWS[sender], shot.columns(0)].nbytes / 1e9
            config["spool"]["max_gb"] = SPOOLED_CHUNKS * chunk_gb
        if setup.store != "local":
            config["storage"] |= {
                "backend": "mongo",
                "uri": self.location,
                "datastore": setup.store,
            }
        if self.plan.has("lose_sender"):
            config["processor"] = {"late_s": LATE_S}
        if len(sections) == 1:
            return self.launch.config(f"{role}.json", **config, **sections[""])
        for name, section in () if setup.is_live else sections.items():
            section["source"] = {"channels": f"{shot.ROWS[name][0]}-{shot.ROWS[name][-1]}"}
        return self.launch.config(f"{role}{sender}.json", **config, senders=sections)
