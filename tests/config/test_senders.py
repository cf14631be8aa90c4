"""What each of several senders takes from the config, and which streams can be joined."""

import pytest
from msgspec.structs import replace

from delta.config.hops import hops
from delta.config.senders import config_for_sender, require_one_sender, sender_configs
from delta.errors import InputError
from delta.model.channels import Channels
from delta.model.messages import Calibration
from delta.model.timebase import Span, Timebase
from delta.sources.joined_header import join_headers
from tests.support.hops import HEADER
from tests.support.records import load

SOURCE = {"kind": "array", "path": "{sender}.npz"}


@pytest.mark.parametrize("senders", [2, ["0", 1], {"0": None, "1": {}}])
def test_each_has_its_own_file_ports_and_stream(tmp_path, senders):
    config = load(
        tmp_path, shot=5, source=SOURCE, senders=senders, relay={"params": {"Port": 2000}}
    )
    found = [
        (c.source.path, *(h.port for h in hops(c)), hops(c)[0].name_prefix)
        for c in sender_configs(config)
    ]
    assert found == [
        (str(tmp_path / "0.npz"), 50001, 2000, "shot-5.0"),
        (str(tmp_path / "1.npz"), 50201, 2200, "shot-5.1"),
    ]


def test_a_sender_says_only_what_differs(tmp_path):
    own = {"transport": {"params": {"ipaddress": "127.0.0.2"}, "streams": "4"}, "relay": None}
    shared = {"compression": "LZ4", "params": {"Port": 3000}}
    config = load(tmp_path, source=SOURCE, transport=shared, relay={}, senders={"A": {}, "B": own})
    (hop,) = hops(config_for_sender(config, "b"))
    assert (hop.address, hop.port, hop.settings.streams) == ("127.0.0.2", 3200, 4)
    assert (hop.settings.compression, len(hops(config_for_sender(config, "A")))) == ("lz4", 2)
    with pytest.raises(InputError, match="give --sender NAME, and use one of A, B"):
        require_one_sender(config)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"senders": 10**9}, "senders lists over 64"),
        ({"senders": ["GT", "gt"]}, "twice"),
        ({"senders": ["a.b"]}, "letters, digits"),
        ({"senders": 2, "sender": "7"}, "no sender '7': use one of 0, 1"),
        ({"senders": {"A": {"source": {"chunk_size": 2000}}}}, "is for all senders"),
        ({"senders": {"A": {}, "B": {"relay": {"engin": 1}}}}, "senders.B.relay.engin.*'engine'"),
        ({"senders": 2, "transport": {"archive": "raw.h5"}}, "put {sender} in its name"),
        ({"senders": 2, "transport": {"protocol": "plain"}}, "cannot be joined"),
        ({"senders": {"A": {}, "B": {"transport": {"params": {"Port": 50002}}}}}, "overlaps"),
        ({"transport": {"streams": 20}, "relay": {"params": {"Port": 50040}}}, "overlaps"),
        ({"transport": {"streams": "many"}}, "transport.streams cannot be.*at most 48 or auto"),
        ({"transport": {"engine": "BP5", "delete_stored": True}}, 'use the engine "HDF5"'),
        ({"transport": {"engine": "SST", "protocol": "plain"}}, "cannot carry"),
        (
            {"placement": {"generator": {"workers": {"count": 2}}}},
            "does not apply to the generator",
        ),
        ({"placement": {"processor": {"workers": {"cores": "3-1"}}}}, "workers.cores '3-1' is not"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, settings, phrase):
    with pytest.raises(InputError, match=phrase):
        load(tmp_path, source=SOURCE, **settings)


def test_lines_of_channels_go_on_from_one_another():
    other = replace(HEADER, channels=Channels.in_a_line(["d", "e"]), dtype="<f4")
    header = join_headers({"A": HEADER, "B": other})
    assert (header.channels.names, header.dtype) == (list("abcde"), "<f4")
    assert [each.tolist() for each in header.channels.adjacent("vertical")] == [
        [0, 1, 2, 3],
        [1, 2, 3, 4],
    ]
    assert header.channels.select("b-d", "ref").tolist() == [1, 2, 3]
    assert join_headers({"A": HEADER, "B": HEADER}).channels.names[2:4] == ["A.c", "B.a"]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"timebase": Timebase(1e3, 1000, [Span(0, 20_500, 1e-4)])}, "different time bases"),
        ({"timebase": Timebase(1e3, 1000, [Span(0, 20_000, 0.0)])}, "source.time_s"),
        ({"timebase": Timebase(1000.01, 1000, [Span(0, 20_500, 0.0)])}, "1000 and 1000.01 Hz"),
        ({"timebase": Timebase(1e3, 500, [Span(0, 20_500, 0.0)])}, "chunk_size"),
        ({"timebase": Timebase.live(1e3, 1000, 0.0)}, "a file and a live stream"),
        ({"calibration": Calibration(1e-4, (0, 1), [0] * 3, [0] * 3)}, "different scales"),
        ({"shot": 8}, r"shots \[7, 8\]"),
    ],
)
def test_streams_that_do_not_fit_together(change, phrase):
    with pytest.raises(InputError, match=phrase):
        join_headers({"A": HEADER, "B": replace(HEADER, **change)})
