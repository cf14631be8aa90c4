"""JSON objects that carry their own checksum."""

import json

import pytest

from delta.model.checksums import ChecksumError, add_checksum, remove_checksum

DOCUMENT = b'{"fs":100000,"names":["a","b"]}'


def test_a_plain_json_reader_opens_an_object_with_a_checksum():
    written = add_checksum(DOCUMENT)
    assert json.loads(written).items() > json.loads(DOCUMENT).items()
    assert remove_checksum(written + b"\n") == DOCUMENT


def test_every_flipped_bit_is_noticed():
    written = add_checksum(DOCUMENT)
    for bit in range(8 * len(written)):
        damaged = bytearray(written)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ChecksumError):
            remove_checksum(bytes(damaged))


def test_an_object_of_format_1_needs_no_checksum_but_a_wrong_one_is_still_refused():
    assert remove_checksum(DOCUMENT, is_required=False) == DOCUMENT
    with pytest.raises(ChecksumError, match="does not match"):
        remove_checksum(add_checksum(DOCUMENT).replace(b"100", b"500", 1), is_required=False)
