"""A MongoDB server of the tests' own, on loopback."""

import socket
import subprocess
from itertools import count

from tests.support.parts import program
from tests.support.processes import free_port, wait_for


class Mongod:
    def __init__(self, folder, *options):
        self.port = free_port()
        self._databases = count()
        self._command = [
            program("mongod"),
            *("--dbpath", folder, "--logpath", folder / "log", "--nounixsocket"),
            *("--bind_ip", "127.0.0.1", "--port", str(self.port)),
            *("--wiredTigerCacheSizeGB", "0.25", *options),
        ]

    def __enter__(self):
        self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL)
        try:
            wait_for(self._listens, "mongod")
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def new_database(self):
        return f"mongodb://127.0.0.1:{self.port}/test{next(self._databases)}"

    def _listens(self):
        assert self.process.poll() is None, "mongod did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
