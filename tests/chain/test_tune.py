"""`tune` on an imagined machine with two NUMA domains, and its edits of config files."""

import json

import pytest
import yaml

from delta.chain import tune
from delta.chain.tune import propose_placement, write_placement
from delta.config.loading import ConfigFile
from delta.errors import InputError
from delta.placement import topology
from delta.placement.topology import Core

PLACEMENT = {"processor": {"workers": {"count": 2}}}


@pytest.fixture(autouse=True)
def _two_domains(monkeypatch):
    """Give the machine the CPUs 0 to 15 in domain 0, and 16 to 31 and the NIC in domain 1."""
    monkeypatch.setattr(tune, "allowed_cpus", lambda: set(range(32)))
    monkeypatch.setattr(topology, "read_cores", lambda _: [Core(i // 16, (i,)) for i in range(32)])
    monkeypatch.setattr(topology, "cpu_quota", lambda: None)
    monkeypatch.setattr(topology, "domain_of_interface", lambda _: 1)


def config_file(folder, name, text):
    (folder / name).write_text(text)
    return ConfigFile(folder / name)


def test_each_role_receives_beside_the_nic_with_cores_for_its_streams(tmp_path):
    file = config_file(tmp_path, "c.yaml", "transport: {streams: 3}\nrelay: {streams: 2}")
    placement = propose_placement(file, [], "eth0")
    assert list(placement) == ["generator", "middleman", "processor"]
    assert placement["middleman"]["receive"] == {"count": 3, "cores": "16-21"}
    assert placement["middleman"]["send"]["count"] == 2
    assert placement["processor"]["receive"] == {"count": 2, "cores": "16-19"}


def test_a_quota_limits_the_cores_evenly_over_the_domains(monkeypatch):
    monkeypatch.setattr(topology, "cpu_quota", lambda: 4)
    workers = propose_placement(None, ["processor"], "eth0")["processor"]["workers"]
    assert workers == {"count": 4, "cores": "0-1,16-17"}


def test_yaml_keeps_its_comments_and_the_other_roles(tmp_path):
    text = "placement:\n  generator: {send: {count: 1}}\n\n  processor: {}\nshot: 7  # today's\n"
    file = config_file(tmp_path, "c.yaml", text)
    write_placement(file, PLACEMENT)
    written = file.path.read_text()
    assert "shot: 7  # today's" in written
    assert written.count("placement") == 1
    assert yaml.safe_load(written)["placement"] == {"generator": {"send": {"count": 1}}} | PLACEMENT


def test_yaml_is_rewritten_if_its_text_cannot_be_edited(tmp_path):
    file = config_file(tmp_path, "c.yaml", "  shot: 7\n  placement: {}\n")
    write_placement(file, PLACEMENT)
    assert yaml.safe_load(file.path.read_text()) == {"shot": 7, "placement": PLACEMENT}


def test_json_stays_json_with_its_permissions_and_one_placement(tmp_path):
    file = config_file(tmp_path, "c.json", '{"shot": 7, "Placement": {"Processor": {}}}')
    file.path.chmod(0o600)
    write_placement(file, PLACEMENT)
    assert json.loads(file.path.read_text()) == {"shot": 7, "placement": PLACEMENT}
    assert file.path.stat().st_mode & 0o777 == 0o600


def test_a_config_of_the_original_is_left_alone(tmp_path):
    file = config_file(tmp_path, "c.json", '{"shotnr": 7}')
    with pytest.raises(InputError, match="run convert-config first"):
        write_placement(file, PLACEMENT)
    assert file.path.read_text() == '{"shotnr": 7}'
