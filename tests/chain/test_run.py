"""The command lines, ports and folders that `run` gives the roles. No role is started."""

import json
import socket

import pytest

from delta.chain import ports, run
from delta.chain.run import role_commands
from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.errors import DeltaError, LinkError

LIVE = {"kind": "live"}


@pytest.fixture(autouse=True)
def _two_workers_and_mpiexec(monkeypatch):
    monkeypatch.setattr(run, "find_program", lambda name: name)
    monkeypatch.setattr(run, "workers_that_fit", lambda _threads: 2)


def commands_for(folder, run_id="a", **settings):
    path = folder / "config.json"
    path.write_text(json.dumps({"source": LIVE} | settings))
    file = ConfigFile(path)
    return role_commands(file, file.load(), run_id, None)


def config_of(folder, command):
    """Return the config that a role with this command line would load."""
    overrides = [word.removeprefix("--set=") for word in command if word.startswith("--set=")]
    return ConfigFile(folder / "config.json", overrides).load()


def test_all_roles_get_the_same_free_ports(tmp_path):
    with commands_for(tmp_path, relay={"streams": 2}) as commands:
        assert list(commands) == ["generator", "middleman", "processor"]
        first, *others = (config_of(tmp_path, command) for command in commands.values())
    assert others == [first, first]
    assert all(ports.PORTS.start <= hop.port < ports.PORTS.stop for hop in hops(first))
    assert "--run-id=a" in commands["processor"]


def test_a_runs_folders_are_locked_and_then_deleted(tmp_path):
    settings = {"transport": {"engine": "HDF5"}, "relay": {}}
    with commands_for(tmp_path, **settings) as commands:
        config = config_of(tmp_path, commands["middleman"])
        assert config.spool.path == str(tmp_path / "spool/run-a.spool/chunks")
        assert config.transport.path == str(tmp_path / "streams/run-a.transport/chunks")
        with pytest.raises(DeltaError, match="end that run"), commands_for(tmp_path, **settings):
            pass
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_watching_roles_keep_the_configs_folders(tmp_path):
    with commands_for(tmp_path, run_id=None, transport={"engine": "HDF5"}) as commands:
        for command in commands.values():
            assert command[-2:] == [f"--config={tmp_path / 'config.json'}", "--watch"]


def test_each_sender_has_its_own_roles(tmp_path):
    with commands_for(tmp_path, senders={"A": {"relay": {}}, "B": {}}) as commands:
        assert list(commands) == ["generator A", "middleman A", "generator B", "processor"]
        assert commands["generator B"][-1] == "--sender=B"


@pytest.mark.parametrize(
    ("settings", "ranks", "shares_pool"),
    [
        ({}, 5, True),
        ({"storage": {"backend": "null"}}, 3, True),
        ({"processor": {"stft_workers": 1, "kernel_workers": 2}}, 4, False),
        ({"processor": {"kernel_workers": 6}}, 8, False),
        ({"placement": {"processor": {"workers": {"count": 9}}}}, 10, True),
    ],
)
def test_the_number_of_ranks_follows_the_config(tmp_path, settings, ranks, shares_pool):
    with commands_for(tmp_path, **settings) as commands:
        assert commands["processor"][:3] == ["mpiexec", "-n", str(ranks)]
        assert ("mpi4py.futures" in commands["processor"]) == shares_pool


def test_without_mpiexec_the_processor_is_one_process(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(run, "find_program", lambda _: None)
    with commands_for(tmp_path) as commands:
        processor = commands["processor"]
    assert processor[: processor.index("delta.processor")] == run.python_module()
    assert "uses threads" in caplog.text


@pytest.mark.parametrize(("text", "flags"), [('{"shotnr": 1}', ["--kstar"]), ('{"shot": 1}', [])])
def test_an_original_configs_generator_writes_where_the_processor_reads(tmp_path, text, flags):
    path = tmp_path / "config.json"
    path.write_text(text)
    assert ConfigFile(path).arguments("generator") == [f"--config={path}", *flags]
    assert ConfigFile(path).arguments("processor") == [f"--config={path}"]


def test_a_port_that_is_taken_is_refused_or_passed_over(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = server.getsockname()[1]
        with pytest.raises(LinkError, match="no port"):
            ports.free_port(iter([taken, taken - 1]), n_ports=2)
        transport = {"params": {"Port": taken}}
        with (
            pytest.raises(DeltaError, match=str(taken)),
            commands_for(tmp_path, transport=transport),
        ):
            pass
