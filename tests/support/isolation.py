"""A pytest plug-in that runs the SST cases in a network namespace that has loopback alone.

SST listens on every interface, so it must not run on the machine's own network. A case counts as
an SST case if its parameter `engine` is "SST". Each such case is collected and reported as usual,
but a second pytest process, inside the namespace, runs it and sends back the outcome. That process
starts when the first case needs it, and serves all the later ones.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import pytest

from delta.bench.isolated import is_isolated, isolation_prefix
from tests.support.parts import skip_or_fail

CONNECTION_VARIABLE = "DELTA_TEST_CONNECTION_FD"


def pytest_configure(config):
    """Serve the outer pytest, if this is the inner one."""
    if descriptor := os.environ.pop(CONNECTION_VARIABLE, None):
        config.pluginmanager.register(CaseServer(Connection(int(descriptor))))


@pytest.hookimpl(tryfirst=True)  # so that `-m` sees the mark
def pytest_collection_modifyitems(config, items):
    """Mark the SST cases as slow and, outside the namespace, replace each by its stand-in."""
    inner = InnerPytest(config)
    config.add_cleanup(inner.close)
    for position, item in enumerate(items):
        if not hasattr(item, "callspec") or item.callspec.params.get("engine") != "SST":
            continue
        item.add_marker(pytest.mark.slow)
        if not is_isolated():
            inner.files.add(item.path)
            items[position] = IsolatedCase.from_parent(item.parent, original=item, inner=inner)


class IsolatedCase(pytest.Item):
    """A stand-in for a case, which has the outcome that the case has in the namespace."""

    def __init__(self, *, original, inner, **arguments):
        super().__init__(name=original.name, **arguments)
        self._original = original
        self._inner = inner
        self.own_markers = original.own_markers

    def runtest(self):
        for outcome, text in self._inner.run(self.nodeid):
            if outcome == "failed":
                pytest.fail(text, pytrace=False)
            if outcome == "skipped":
                pytest.skip(text)

    def reportinfo(self):
        return self._original.reportinfo()


class InnerPytest:
    """The pytest process inside the namespace, as the outer one sees it."""

    def __init__(self, config):
        self.files = set()
        self._config = config
        self._process = None

    def run(self, node_id):
        """Run one case, and return the outcome and text of its set-up, call and tear-down."""
        if self._process is None:
            self._start()
        try:
            self._connection.send(node_id)
            return self._connection.recv()
        except (EOFError, OSError):
            output = (self._folder / "output").read_text()
            self.close()
            return [("failed", f"pytest ended inside the namespace:\n{output}")]
        except BaseException:  # After a time-out, the next case must not get this one's outcome.
            self._process.send_signal(signal.SIGINT)
            self.close()
            raise

    def close(self):
        """End the process, if it runs, and delete its files."""
        if self._process is not None:
            self._connection.close()
            self._process.wait()
            self._process = None
            shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self):
        prefix = isolation_prefix() or skip_or_fail("a network namespace")
        self._folder = Path(tempfile.mkdtemp(prefix="delta-sst-"))
        self._connection, inner_end = Pipe()
        options = [
            "-pno:cacheprovider",
            f"--rootdir={self._config.rootpath}",
            f"--basetemp={self._folder / 'tmp'}",
        ]
        variables = {CONNECTION_VARIABLE: str(inner_end.fileno()), "PYTEST_ADDOPTS": ""}
        with inner_end, (self._folder / "output").open("w") as output:
            self._process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "pytest", *options, *sorted(self.files)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | variables,
                pass_fds=[inner_end.fileno()],
            )


class CaseServer:
    """The inner pytest's main loop, which runs the cases that the outer one asks for."""

    def __init__(self, connection):
        self._connection = connection
        self._outcomes = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        items = {item.nodeid: item for item in session.items}
        with self._connection, suppress(EOFError):
            while True:
                item = items[self._connection.recv()]
                self._outcomes.clear()
                item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
                self._connection.send(self._outcomes)
        return True

    def pytest_runtest_logreport(self, report):
        if report.skipped:
            _path, _line, text = report.longrepr
            text = text.removeprefix("Skipped: ")
        else:
            text = "\n".join([report.longreprtext, report.capstdout, report.capstderr])
        self._outcomes.append((report.outcome, text))
