"""The header that is made for a stream of the original Delta, and the way back."""

import json

import numpy as np
import pytest

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.transport.legacy.header import PlainHeaderBuilder, find_plain_file, to_plain_metadata
from delta.transport.legacy.identity import identifies_samples

NAME = "KSTAR_22289_ECEI_GT_1203-1304"
SETTINGS = SourceSettings(kind="live")
STREAM_ATTRS = {
    "dev": "GT",
    "SampleRate": 5e4,
    "TriggerTime": [-0.1, 0.06],
    "TFcurrent": 18000.0,
    "Mode": "X",
    "LoFreq": 94.0,
    "LensFocus": 500.0,
    "LensZoom": 200.0,
}
TEXT = json.dumps(STREAM_ATTRS)


def test_the_header_has_the_offsets_and_gives_the_streams_metadata_back():
    builder = PlainHeaderBuilder(NAME, "1203-1304", (4, 1000), TEXT, SETTINGS, None)
    for index in builder.offset_chunks:
        builder.collect(index, np.tile([[0.1], [0.2], [0.3], [0.4]], 1000))
    header = builder.header()
    assert (header.shot, header.timebase.fs, header.attributes["TFcurrent"]) == (22289, 5e4, 18)
    assert header.calibration.offset_v == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert not identifies_samples(header)
    name, variable, text = to_plain_metadata(header)
    assert (name, variable, json.loads(text)) == (NAME, "1203-1304", STREAM_ATTRS)


@pytest.mark.parametrize(
    ("variable", "shape", "text", "phrase"),
    [
        ("volts", (4, 1000), TEXT, "not a range of ECEI channels"),
        ("1203-1304", (5, 1000), TEXT, "has 5 rows"),
        ("1203-1304", (4, 1000), "{", "not a JSON object"),
    ],
    ids=["name", "rows", "attributes"],
)
def test_another_stream_is_refused(variable, shape, text, phrase):
    with pytest.raises(InputError, match=phrase):
        PlainHeaderBuilder(NAME, variable, shape, text, SETTINGS, None)


def test_a_file_is_found_by_its_shot(tmp_path):
    for name in (NAME, NAME.replace("22289", "22290")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "md.idx").touch()
    assert find_plain_file(tmp_path, 22289, SETTINGS) == tmp_path / NAME
    assert find_plain_file(tmp_path, 22291, SETTINGS) is None
    with pytest.raises(InputError, match="give the one to read"):
        find_plain_file(tmp_path, None, SETTINGS)
