import os
import signal
import subprocess
import sys

import pytest

from delta.runtime.child_processes import spawn
from delta.runtime.machine import Process, anonymous_memory, launcher_number, pid_namespace


def test_a_child_has_its_own_process_group_and_is_known_dead_once_it_ends():
    with spawn(["sleep", "600"]) as child:
        process = Process(child.pid, pid_namespace())
        try:
            assert os.getpgid(child.pid) == child.pid
            assert not process.is_known_dead
        finally:
            child.kill()
    assert process.is_known_dead
    assert not Process(child.pid, "another-host").is_known_dead


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals a parent's end")
@pytest.mark.timeout(60)
def test_a_bound_child_ends_when_its_parent_is_killed():
    code = (
        "import os, signal; from delta.runtime.child_processes import spawn_bound; "
        "child = spawn_bound(['sleep', '100']); os.kill(os.getpid(), signal.SIGKILL)"
    )
    # The child inherits the pipe, so this returns only when the child has ended too.
    parent = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE)
    assert parent.returncode == -signal.SIGKILL


def test_the_first_launcher_variable_with_a_number_counts(monkeypatch):
    monkeypatch.setenv("RANK_A", "none")
    monkeypatch.setenv("RANK_B", "3")
    monkeypatch.setenv("RANK_C", "4")
    assert launcher_number(["RANK_A", "RANK_B", "RANK_C"], default=0) == 3
    assert launcher_number(["RANK_A"], default=9) == 9


def test_anonymous_memory_has_no_name_to_leave_behind():
    with anonymous_memory() as memory:
        memory.write(b"samples")
        assert os.pread(memory.fileno(), 10, 0) == b"samples"
        assert os.fstat(memory.fileno()).st_nlink == 0
