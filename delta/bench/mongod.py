"""A private MongoDB server on loopback, so that a benchmark never fills someone's database."""

import logging
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from delta.chain.ports import free_port
from delta.errors import StoreError
from delta.runtime.child_processes import spawn_bound
from delta.runtime.machine import find_program

log = logging.getLogger(__name__)

START_TIMEOUT_S = 60.0


class Mongod:
    """A mongod process, which runs for the duration of a `with` block.

    Parameters
    ----------
    program
        The path of the mongod executable.
    folder
        An existing folder for the data and the log.
    port
        The port to listen on, at 127.0.0.1.
    *options
        Further command-line arguments.
    """

    def __init__(self, program: str, folder: Path, port: int, *options: str) -> None:
        self.port = port
        self._command = [
            program, "--dbpath", str(folder), "--logpath", str(folder / "log"), "--logappend",
            "--nounixsocket", "--bind_ip", "127.0.0.1", "--port", str(port), *options,
        ]  # fmt: skip

    def uri(self, database: str) -> str:
        """Return the connection URI of a database on this server."""
        return f"mongodb://127.0.0.1:{self.port}/{database}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def start(self) -> None:
        """Start the server and wait until it listens, or raise StoreError."""
        # Linux shares out the CPU by session. In our own busy session, every journalled write
        # would wait for the CPU, so the server gets a new one.
        self._process = spawn_bound(
            self._command, stdout=subprocess.DEVNULL, start_new_session=True
        )
        deadline = time.monotonic() + START_TIMEOUT_S
        try:
            while not self._is_listening():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise StoreError(f"mongod did not start: try `{' '.join(self._command)}`")
                time.sleep(0.1)
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        """Kill the server at once, and wait for it to exit. It can be started again."""
        self._process.kill()
        self._process.wait()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def storage_settings(folder: Path, stack: ExitStack) -> dict[str, dict[str, str]]:
    """Return each store's `storage` section. A server in `folder` runs until `stack` closes."""
    storages = {"null": {"backend": "null"}, "local": {"backend": "local"}}
    if program := find_program("mongod"):
        data = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        server = stack.enter_context(Mongod(program, data, free_port()))
        for datastore in ("files", "gridfs"):
            mongo = {"backend": "mongo", "datastore": datastore, "uri": server.uri(datastore)}
            storages[f"mongo, {datastore}"] = mongo
    else:
        log.warning("mongod is not installed, so the mongo store is left out")
    return storages
