"""Does the faults of a plan to a deployment, and keeps a log of what was really done."""

import io
import os
import random
import signal
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from tests.support.changes import overwrite
from tests.support.proxy import DATA
from tests.support.soak import bit_flips, shot
from tests.support.soak.deployment import AHEAD, PROCESSOR, RUN_ID, STEP, HangError
from tests.support.soak.plan import Fault

TASK_LIMIT_S = 8
VICTIM_S = 20  # A fault whose victim does not turn up in this time is left out, and not counted.


@dataclass
class Strike:
    """A fault that was really injected.

    Attributes
    ----------
    stored
        The chunks that were in the ledger when it struck.
    is_in_flight
        Whether a living worker had a chunk, and chunks had been sent that were not yet stored.
    flip
        What it has damaged in the store.
    chunks
        The chunks that it has damaged in a spool, or that a killed producer had written.
    """

    fault: Fault
    stored: set[int] = field(default_factory=set)
    is_in_flight: bool = False
    flip: bit_flips.Flip | None = None
    chunks: set[int] = field(default_factory=set)


class MissedError(Exception):
    """A fault has found no victim."""


class Injector:
    """Has a method for each kind of fault. `db` is the run's database, if it is in MongoDB."""

    def __init__(self, deployment, db):
        self.strikes = []
        self._site = deployment
        self._db = db

    def inject(self, fault):
        """Do one fault, and undo it unless it is a lasting one."""
        self._draw = random.Random(fault.seed)
        n_before = len(self.strikes)
        try:
            # Until the first chunk is inside a worker, there is no run to strike.
            if not fault.is_hasty or not self.strikes:
                self._await_held_chunk()
            getattr(self, fault.kind)(fault)
        except MissedError:
            del self.strikes[n_before:]

    def kill(self, fault):
        if fault.target == "mongod":
            with self._striking(fault):
                self._site.mongod.kill()
            time.sleep(fault.length_s / 2)
            self._site.mongod.start()
        else:
            self._end(fault, signal.SIGKILL)

    def terminate(self, fault):
        self._end(fault, signal.SIGTERM)

    def freeze(self, fault):
        processes = self._victims(fault)
        if fault.target in ("generator", "middleman", "processor"):
            processes = self._site.roles[self._role_of(fault)].processes()
        with self._frozen(fault, processes):
            time.sleep(fault.length_s)

    def freeze_past_task_limit(self, fault):
        """Freeze a worker until the processor, which was started with a short limit, gives up."""
        site = self._site
        ranks = map(str, range(1, site.setup.ranks))
        workers = [p for rank in ranks for p in site.find(*PROCESSOR, "delta.processor", rank)]
        with self._frozen(fault, workers):
            site.wait_for(site.has_ended, "the processor to give up its frozen rank")
        site.start("processor")

    def supersede(self, fault):
        """Freeze the processor until a second one has taken its run over, and then wake it."""
        site = self._site
        first = site.roles[PROCESSOR]
        with self._frozen(fault, first.processes()):
            second = site.start("processor")
            site.wait_for(lambda: "resuming" in second.log or site.has_ended(), "a takeover")
        site.move_gate(AHEAD)  # Like any that is told to stop, it first waits for its workers.
        site.wait_for(lambda: first.process.poll() is not None, "the first processor to stop")

    def cut(self, fault):
        self._disturb_link(fault, lambda proxy: proxy.cut(stay_down=True))

    def cut_data(self, fault):
        self._disturb_link(fault, lambda proxy: proxy.cut(DATA))

    def stall(self, fault):
        self._disturb_link(fault, lambda proxy: proxy.stall())

    def flip_link(self, fault):
        proxy = self._connected_proxy(fault)
        before = proxy.n_flips
        with self._striking(fault, is_held=True):
            proxy.flip()
        self._await(lambda: proxy.n_flips > before, limit_s=5)

    def fill_disk(self, fault):
        site = self._site
        with self._striking(fault):
            site.has_full_disk = True
            site.disks[fault.target].fill()
        time.sleep(fault.length_s / 2)
        site.disks[fault.target].clear()
        site.has_full_disk = False

    def flip_stored(self, fault):
        site = self._site
        part = self._draw.choice(bit_flips.RESULTS) if fault.target == "result" else fault.target
        # A second flip in one place could undo the first, or hide it from `is_there`.
        flips = [strike.flip for strike in self.strikes if strike.flip]
        taken = {chunk for flip in flips if flip.part == part for chunk in flip.chunks}
        chunk = self._draw.choice(sorted(self._await(lambda: site.stored_chunks() - taken)))
        with self._striking(fault) as strike:
            if self._db is None:
                strike.flip = bit_flips.flip_in_folder(
                    site.arrays / RUN_ID, part, chunk, self._draw
                )
            else:
                root = site.arrays if site.setup.store == "files" else None
                strike.flip = bit_flips.flip_in_mongo(
                    self._db, root, RUN_ID, part, chunk, self._draw
                )

    def flip_spool(self, fault):
        """Flip a bit in a spool's header, or in its newest chunk, which may not be sent yet."""
        spool = self._site.spool(fault.target, fault.sender)
        pattern = self._draw.choice(["*/header.json", *["*/*.samples"] * 4])
        path = max(self._await(lambda: list(spool.glob(pattern)), limit_s=3))
        with self._striking(fault, is_held=True) as strike:
            try:
                bit_flips.flip_in_file(path, self._draw)
            except FileNotFoundError:
                raise MissedError from None
            strike.chunks = {int(path.name[:6])} if path.suffix == ".samples" else set()

    def copy_again(self, fault):
        """Copy the same samples over the source, slowly."""
        path = self._sending_source(fault)
        content = path.read_bytes()
        with self._striking(fault, is_held=True):
            overwrite(path, content[: len(content) // 2])
        time.sleep(fault.length_s / 4)
        overwrite(path, content)

    def offer_other_version(self, fault):
        """Start the generator again with a changed file, and then with the earlier one."""
        site = self._site
        key = "generator", fault.sender
        path = self._sending_source(fault)
        with self._striking(fault):
            site.roles[key].kill()
            overwrite(path, _as_file(shot.OTHER_VERSION))
        site.start(*key)
        # A receiver that is busy with the chunks that it has does not look at the new sender.
        with suppress(MissedError):
            self._await(lambda: not site.is_running(*key), limit_s=5)
        if site.is_running(*key):
            site.roles[key].kill()
        overwrite(path, _as_file(shot.SAMPLES))
        site.start(*key)

    def change_source(self, fault):
        path = self._sending_source(fault)
        content = _as_file(shot.OTHER_VERSION)
        with self._striking(fault):
            overwrite(path, content[: len(content) // 2] if fault.target == "truncate" else content)

    def lose_sender(self, fault):
        self._sending_source(fault)
        with self._striking(fault):
            self._site.roles["generator", fault.sender].kill()

    def kill_producer(self, fault):
        site = self._site
        producer = site.roles["producer", fault.sender]
        (sender, *_) = self._await(lambda: self._live_senders(fault))
        with self._striking(fault, is_held=True) as strike:
            if fault.target == "with its sender":
                _signal([sender], signal.SIGKILL)
            producer.process.kill()
            producer.process.wait()
            strike.chunks = set(map(int, producer.out.split()))
        site.gate.open()
        site.wait_for(lambda: not _is_alive(sender), "the producer's sender process to end")
        site.start("flush", fault.sender)

    @contextmanager
    def _striking(self, fault, *, is_held=False):
        """Note what is in flight, let the caller begin the fault, and move the gate on."""
        site = self._site
        has_busy_worker = bool(site.gate.held_chunks())
        is_moving = fault.lead_s is not None and not is_held
        if is_moving:
            site.move_gate(STEP)
            time.sleep(fault.lead_s)
        stored = site.stored_chunks()
        strike = Strike(fault, stored, has_busy_worker and bool(site.sent_chunks() - stored))
        with (site.folder / "commands.txt").open("a") as index:
            print(time.strftime("%T"), fault, f"gate at {site.held_from}", file=index)
        yield strike
        self.strikes.append(strike)
        if not is_moving:
            site.move_gate(STEP)

    @contextmanager
    def _frozen(self, fault, processes):
        with self._striking(fault):
            _signal(processes, signal.SIGSTOP)
        try:
            yield
        finally:
            with suppress(MissedError):
                _signal(processes, signal.SIGCONT)

    def _end(self, fault, number):
        """Signal a process, and start its role again if that ends with it."""
        site = self._site
        victim = self._draw.choice(self._victims(fault))
        key = self._role_of(fault)
        with self._striking(fault):
            _signal([victim], number)
        if fault.target == "live sender":  # Only the producer's next chunk starts another.
            site.wait_for(lambda: not _is_alive(victim), "the sender process to end")
            site.move_gate(STEP)
        if key:
            if (key, number) == (PROCESSOR, signal.SIGTERM):  # It first finishes its chunks.
                site.move_gate(AHEAD)
            command = site.roles[key]
            site.wait_for(lambda: command.process.poll() is not None, f"{key} to end")
            if site.roles[key] is command:
                site.start(*key)

    def _role_of(self, fault):
        if fault.target in ("processor", "worker"):
            return PROCESSOR
        return (fault.target, fault.sender) if fault.target in ("generator", "middleman") else None

    def _victims(self, fault):
        site = self._site

        def find():
            if fault.target == "mongod":
                return [p for p in psutil.Process().children() if p.name() == "mongod"]
            if fault.target == "live sender":
                return self._live_senders(fault)
            if fault.target == "helper":
                word = "delta.transport.adios.helper"
                return [process for key in site.roles for process in site.find(*key, word)]
            role, sender = self._role_of(fault)
            worker = str(1 + fault.seed % (site.setup.ranks - 1))
            rank = {"processor": "0", "worker": worker}.get(fault.target)
            return site.find(role, sender, f"delta.{role}", rank)[:1]

        return self._await(find)

    def _live_senders(self, fault):
        return self._site.find("producer", fault.sender, "delta.live.sender_process")

    def _sending_source(self, fault):
        """Return a sender's file, once its generator has read it and has begun to send."""
        site = self._site

        def is_sending():
            generator = site.roles["generator", fault.sender]
            # A file engine logs nothing, but holds its folder open, to lock it.
            held = Path(f"/proc/{generator.process.pid}/fd").glob("*")
            return "sending on" in generator.log or any(map(os.path.isdir, held))

        self._await(is_sending)
        return site.source(fault.sender)

    def _connected_proxy(self, fault):
        proxy = self._site.proxies[fault.target, fault.sender]
        self._await(proxy.is_connected)
        return proxy

    def _disturb_link(self, fault, begin):
        proxy = self._connected_proxy(fault)
        with self._striking(fault):
            begin(proxy)
        time.sleep(fault.length_s)
        proxy.mend()

    def _await_held_chunk(self):
        site = self._site
        site.wait_for(lambda: site.gate.held_chunks() or site.has_ended(), "a chunk in a worker")
        if site.has_ended():
            raise MissedError

    def _await(self, condition, limit_s=VICTIM_S):
        try:
            return self._site.wait_for(condition, "a victim", limit_s)
        except HangError:
            raise MissedError from None


def _signal(processes, number):
    """Signal those of the processes that are still there, or raise MissedError if none is."""
    n_hit = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            n_hit += 1
    if not n_hit:
        raise MissedError


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _as_file(samples):
    file = io.BytesIO()
    np.save(file, samples)
    return file.getvalue()
