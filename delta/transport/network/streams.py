"""A connection's ADIOS2 channels. Steps take them in turn, and so arrive in the order sent."""

import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from delta.model import messages
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Bytes, Engine
from delta.transport.network.control import Bye, Contact, Sent, Tuned
from delta.transport.network.link import Link
from delta.transport.outages import DamageError, OutageError, out_of_turn

PROBE_EVERY_S = 0.02
# DataMan's ZeroMQ drops what comes after 1,000 unsent steps, and counts them in batches of 500.
MAX_UNTAKEN = 400


class Outlet:
    """The sender's side. A helper writes its step while the next is being read."""

    def __init__(self, link: Link, engines: list[Engine], within_s: float) -> None:
        self._link, self.engines, self._within_s = link, engines, within_s
        self._busy: set[Engine] = set()
        self._n_put = self._n_taken = 0

    def open(self, stop: Stop) -> None:
        """Returns once every channel is known to get through: DataMan drops its first steps."""
        with tempfile.TemporaryDirectory(prefix="delta-") as folder:
            names = [Path(folder, str(number)) for number in range(len(self.engines))]
            for number, (engine, name) in enumerate(zip(self.engines, names, strict=True)):
                engine.open(write=True, file=name, stream=number, cipher=self._link.steps)
            for engine, name in zip(self.engines, names, strict=True):
                if suffix := engine.hop.spec.contact_suffix:
                    self._link.send(Contact(_read_contact(engine, name.with_suffix(suffix), stop)))
        for engine in self.engines:
            engine.reply(stop)
        while (message := self._link.read()) is None:
            for engine in self.engines:
                engine.probe(stop)
            stop.wait(self._link.wakeup, seconds=PROBE_EVERY_S)
        if not isinstance(message, Tuned):
            raise out_of_turn(message)

    @property
    def has_room(self) -> bool:
        return self._n_put - self._n_taken < MAX_UNTAKEN * len(self.engines)

    def put(self, message: bytes, payload: Bytes | None = None) -> None:
        engine = self.engines[self._n_put % len(self.engines)]
        if engine in self._busy:
            self.hear_from(engine)
        engine.start_put(message, payload)
        self._busy.add(engine)
        self._n_put += 1
        self._link.send(Sent(messages.checksum(message)))

    def note_taken(self) -> None:
        self._n_taken += 1

    def hear_from(self, engine: Engine) -> None:
        """Its step is written, or else it has failed."""
        self._busy.discard(engine)
        engine.reply(self._link.lost, self._within_s)


class Inlet:
    """The receiver's side. DataMan's reader spins, so it runs only while a step is due to it."""

    def __init__(self, link: Link, engines: list[Engine], stop: Stop) -> None:
        self._link, self._engines, self._stop = link, engines, stop
        self._announced: deque[Sent] = deque()
        self._n_taken = 0
        self.has_heard_bye = False

    def open(self, chunk_bytes: int, within_s: float) -> None:
        with tempfile.TemporaryDirectory(prefix="delta-") as folder:
            for number, engine in enumerate(self._engines):
                name = Path(folder, str(number))
                if suffix := engine.hop.spec.contact_suffix:
                    contact = self._link.next(Contact, self._stop)
                    name.with_suffix(suffix).write_text(contact.text)
                engine.open(
                    write=False,
                    file=name,
                    stream=number,
                    cipher=self._link.steps,
                    chunk_bytes=chunk_bytes,
                )
            for engine in self._engines:
                engine.reply(self._stop, within_s)
        for engine in self._engines:
            engine.tune_in(self._stop, within_s)
            engine.freeze()
        self._link.send(Tuned())

    def take(self, within_s: float) -> tuple[bytes, Bytes]:
        """DataMan cannot tell a pause from an end, so it is asked only for announced steps."""
        while not self._announced:
            if self.has_heard_bye:
                raise OutageError("it said goodbye out of turn")
            self.hear()
        engine, deadline = self._engine(0), time.monotonic() + within_s
        engine.start_get()
        # Meanwhile the other channels have to be woken for their steps.
        while engine not in self._stop.wait(engine, self._link.wakeup, seconds=_left(deadline)):
            self._catch_up()
            if not _left(deadline):
                raise engine.silence(within_s)
        step, sent = engine.got(self._stop), self._announced.popleft()
        if step is None or messages.checksum(step[0]) != sent.checksum:
            raise DamageError("a step is corrupt, missing or doubled")
        self._n_taken += 1
        self._catch_up()
        if len(self._announced) < len(self._engines):
            engine.freeze()
        return step

    def hear(self) -> None:
        """Waits for the sender's next word."""
        self._note(self._link.next(Sent | Bye, self._stop))

    def _catch_up(self) -> None:
        while (message := self._link.read()) is not None:
            self._note(message)

    def _note(self, message: object) -> None:
        if isinstance(message, Bye):
            self.has_heard_bye = True
        elif isinstance(message, Sent) and len(self._announced) < MAX_UNTAKEN * len(self._engines):
            self._engine(len(self._announced)).thaw()
            self._announced.append(message)
        else:
            raise out_of_turn(message)

    def _engine(self, ahead: int) -> Engine:
        return self._engines[(self._n_taken + ahead) % len(self._engines)]


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.0)


def _read_contact(engine: Engine, file: Path, stop: Stop) -> str:
    """SST's reader finds its writer through this file. Sent along, it needs no shared folder."""
    while True:
        with suppress(FileNotFoundError):  # it is renamed into place
            return file.read_text()
        if stop.wait(engine, seconds=PROBE_EVERY_S):
            engine.reply(stop)
            raise DamageError(f"{engine.hop.engine} has left no contact file")
