"""A MongoDB server of our own on loopback, so that a benchmark never fills someone's database."""

import socket
import subprocess
import time
from pathlib import Path
from typing import Self

from delta.errors import StoreError
from delta.runtime.child_processes import spawn_bound

START_WITHIN_S = 60.0


class Mongod:
    def __init__(self, program: str, folder: Path, port: int, *options: str) -> None:
        self.port = port
        self._command = [
            program,
            *("--dbpath", str(folder), "--logpath", str(folder / "log"), "--logappend"),
            "--nounixsocket",
            *("--bind_ip", "127.0.0.1", "--port", str(port), *options),
        ]

    def uri(self, database: str) -> str:
        return f"mongodb://127.0.0.1:{self.port}/{database}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def start(self) -> None:
        # Linux shares the CPU out by session. In a busy one, each journalled write waits its turn.
        self._process = spawn_bound(
            self._command, stdout=subprocess.DEVNULL, start_new_session=True
        )
        deadline = time.monotonic() + START_WITHIN_S
        try:
            while not self._listens():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise StoreError(f"mongod did not start: try `{' '.join(self._command)}`")
                time.sleep(0.1)
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
