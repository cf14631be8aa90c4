"""A real Slurm, with its controller and munge, on two hosts that nothing else can reach."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.hosts import two_hosts
from tests.support.parts import program
from tests.support.processes import wait_for

# Slurm's root would set groups, which a user namespace forbids.
USER = "daemon"
FINAL_STATES = ("COMPLETED", "FAILED", "CANCELLED")
CONFIG = """
ClusterName=test
SlurmctldHost=node1
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MessageTimeout=60
KillWait={kill_wait_s}
GresTypes=gpu
NodeName=node[1-2] CPUs=256 Features=cpu,gpu Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES
"""


class Cluster:
    """Slurm's daemons on two hosts. `slurm_cluster` makes one."""

    def __init__(self, hosts, folder):
        self.hosts = hosts
        self._folder = folder
        self._daemons = []

    def on(self, host, *words):
        """Return a command line that runs as the cluster's user on one of its hosts."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return [
            *host.command_prefix(),
            *("unshare", f"--map-user={USER}", f"--map-group={USER}"),
            *("env", f"SLURM_CONF={self._folder}/slurm.conf", f"PATH={path}", *map(str, words)),
        ]

    def output_of(self, *words):
        """Run one of Slurm's commands, and return its output."""
        finished = subprocess.run(self.on(self.hosts[0], *words), capture_output=True, text=True)
        return finished.stdout

    def start(self, kill_wait_s):
        """Start the daemons, and wait until both nodes are idle."""
        folder = self._folder
        head = self.hosts[0]
        config = CONFIG.format(user=USER, folder=folder, kill_wait_s=kill_wait_s)
        (folder / "slurm.conf").write_text(config)
        # Slurm wants a device file for each GPU.
        devices = "/dev/null,/dev/zero,/dev/full,/dev/random"
        (folder / "gres.conf").write_text(f"Name=gpu File={devices}\n")
        # This plug-in starts even where no cgroup is mounted.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "key").write_bytes(secrets.token_bytes(128))
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder / name}" for option, name in files.items()]
        self._start_daemon(head, "munged", "--foreground", "--force", *options)
        self._wait_for((folder / "munge").exists, "munge")
        self._start_daemon(head, "slurmctld", "-D", "-i")
        self._wait_for(lambda: self.output_of("sinfo"), "the controller")
        for host in self.hosts:
            (folder / host.name).mkdir()
            self._start_daemon(host, "slurmd", "-D")
        self._wait_for(lambda: self.output_of("sinfo", "-ho%D", "-tidle") == "2\n", "both nodes")

    def _start_daemon(self, host, name, *words):
        with (self._folder / "log").open("a") as log:
            words = self.on(host, program(name), *words)
            self._daemons.append(subprocess.Popen(words, stdout=log, stderr=log))

    def _wait_for(self, condition, what):
        def is_met():
            running = all(daemon.poll() is None for daemon in self._daemons)
            assert running, (self._folder / "log").read_text()
            return condition()

        wait_for(is_met, what)

    def wait_for_daemons(self):
        """Wait until the daemons have ended, as they do with their hosts."""
        for daemon in self._daemons:
            daemon.wait()


@contextmanager
def slurm_cluster(kill_wait_s):
    """Yield a running cluster. `kill_wait_s` lies between a job's SIGTERM and its SIGKILL."""
    # Not among pytest's folders, whose paths are too long for a socket's.
    with tempfile.TemporaryDirectory() as folder:
        with two_hosts(Path(folder)) as hosts:
            cluster = Cluster(hosts, Path(folder))
            cluster.start(kill_wait_s)
            yield cluster
        cluster.wait_for_daemons()


class Job:
    """A job that is submitted with these arguments of sbatch."""

    def __init__(self, cluster, launch, *words):
        self._cluster = cluster
        self._folder = launch.folder
        sbatch = launch.start(*cluster.on(cluster.hosts[0], "sbatch", "--parsable", *words))
        self.id = sbatch.ends_with(0).out.strip()

    @property
    def log(self):
        """The job's output so far."""
        path = self._folder / f"delta-{self.id}.log"
        return path.read_text() if path.exists() else ""

    def state(self):
        """Return the job's state as squeue gives it."""
        return self._cluster.output_of("squeue", "-tall", "-ho%T", f"-j{self.id}").strip()

    def cancel(self):
        """Cancel the job with scancel."""
        self._cluster.output_of("scancel", self.id)

    def ends_as(self, state, *phrases):
        """Wait for the end, check the state and the log, and return the job."""
        wait_for(lambda: self.state() in FINAL_STATES, "the job to end", min_interval_s=0.3)
        assert self.state() == state, self.log
        assert "Traceback" not in self.log or "Killed" in phrases  # MPI may tell of a lost rank
        for phrase in phrases:
            assert phrase in self.log
        return self
