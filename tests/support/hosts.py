"""Two hosts made of namespaces, joined by a virtual cable and to nothing else."""

import subprocess
from contextlib import ExitStack, contextmanager

import psutil

from tests.support.parts import program, skip_or_fail

ADDRESSES = {"node1": "192.0.2.1", "node2": "192.0.2.2"}
NAMESPACES = ["--net", "--uts", "--ipc", "--mount", "--pid"]
BOOT = """
hostname "$0" && mount --bind "$1" /etc/hosts && mount -t tmpfs none /dev/shm &&
mount -t sysfs none /sys && echo up && read -r _
"""


class Host:
    """A host with its own name, network, processes and /dev/shm.

    Its first process ends with the test's, and the kernel then ends all its others. A host with
    an `owner` shares that host's user namespace, so that a cable can join the two.
    """

    def __init__(self, name, names_file, owner=None):
        self.name = name
        self.address = ADDRESSES[name]
        user = [*owner.command_prefix("--user"), "unshare"] if owner else [program("unshare"), "-r"]
        words = [*user, *NAMESPACES, "--fork", "--mount-proc", "sh", "-c", BOOT, name, names_file]
        self._unshare = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._unshare.stdout.readline():
            self.close()
            skip_or_fail("a user namespace")
        (self._init,) = psutil.Process(self._unshare.pid).children()

    def command_prefix(self, *namespaces):
        """Return what to put before a command to run it on this host, as its root.

        If namespaces are given, as flags of nsenter, the command enters only those.
        """
        namespaces = namespaces or ["--user", *NAMESPACES, "--wd=."]
        return [program("nsenter"), f"-t{self._init.pid}", "--preserve-credentials", *namespaces]

    def ip(self, *commands):
        """Run commands of `ip` in this host's network."""
        words = [*self.command_prefix("--user", "--net"), program("ip"), "-batch", "-"]
        subprocess.run(words, input="\n".join(commands), text=True, check=True)

    def bytes_received(self):
        """Return the bytes that have reached this host over the cable."""
        with open(f"/proc/{self._init.pid}/net/dev") as counters:  # noqa: PTH123
            return next(int(line.split()[1]) for line in counters if "eth0:" in line)

    def close(self):
        """End the host and all its processes."""
        self._unshare.communicate()


@contextmanager
def two_hosts(folder):
    """Yield the hosts node1 and node2, which can reach each other by name."""
    lines = [f"{at} {name}\n" for name, at in {"localhost": "127.0.0.1", **ADDRESSES}.items()]
    (names_file := folder / "hosts").write_text("".join(lines))
    with ExitStack() as stack:
        first = Host("node1", names_file)
        stack.callback(first.close)
        second = Host("node2", names_file, owner=first)
        stack.callback(second.close)
        first.ip(f"link add eth0 type veth peer name eth0 netns {second._init.pid}")
        for host in first, second:
            host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up", "link set lo up")
        yield first, second
