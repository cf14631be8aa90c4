"""A shard gives back any rows that were written, or else says that it is damaged."""

from contextlib import suppress
from math import ceil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delta.model.checksums import ChecksumError
from delta.model.output import Axis, Output, row_fields
from delta.runtime.files import write_durably
from delta.spectral.spectra import aligned_bytes
from delta.storage.local.shard_file import ShardFile
from delta.storage.rows import byte_ranges
from delta.storage.sectors import SECTOR_BYTES, Sectors


def layout(n_rows, n_columns):
    fields = row_fields(np.arange(n_rows, dtype=np.int32))
    axes = [Axis("sample", "s", n_columns)]
    return Output(name="x", kind="x", unit="", dtype="<f4", over="channel", axes=axes, **fields)


def some_of(count):
    return st.sets(st.integers(0, count - 1), max_size=6).map(lambda s: np.array(sorted(s), int))


@settings(max_examples=40)
@given(st.integers(1, 40), st.sampled_from([1, 257, 6144, 20_000]), st.integers(1, 12), st.data())
def test_a_flipped_bit_anywhere_is_found_and_never_read(
    tmp_path, n_rows, width, rows_a_block, data
):
    output = layout(n_rows, width)
    values = aligned_bytes(output.nbytes).view("<f4").reshape(output.shape)
    values[...] = np.random.default_rng(width).random(output.shape, np.float32)
    n_indexed = ceil(n_rows / rows_a_block) + 1
    block_bytes = rows_a_block * output.row_bytes
    shard = ShardFile(tmp_path / "shard", output.nbytes, block_bytes, n_indexed, seed=7)
    write_durably(shard.path, *shard.buffers(values, np.nan))
    rows = data.draw(some_of(n_rows))
    first = data.draw(st.integers(0, width - 1))
    columns = range(first, data.draw(st.integers(first + 1, width)))

    shard.check()
    np.testing.assert_array_equal(shard.read(output, range(n_rows)), values)
    np.testing.assert_array_equal(shard.read(output, rows, columns), values[rows][:, columns])

    content = bytearray(shard.path.read_bytes())
    content[data.draw(st.integers(-len(content), len(content) - 1))] ^= 4
    shard.path.write_bytes(content)
    with pytest.raises(ChecksumError):
        shard.check()
    with suppress(ChecksumError):
        np.testing.assert_array_equal(shard.read(output, range(n_rows)), values)
    with suppress(ChecksumError):
        np.testing.assert_array_equal(shard.read(output, rows, columns), values[rows][:, columns])


def test_a_few_values_are_checked_without_reading_much_more():
    output = layout(192, 100_000)
    sectors = Sectors(output.nbytes, seed=1)
    ranges = byte_ranges(0, output, np.array([3, 100]), range(5000, 5100), sectors)
    assert len(ranges) == 2
    assert all(nbytes <= 2 * SECTOR_BYTES for _, nbytes in ranges)


def test_a_blocks_checksum_is_the_standard_crc_32c():
    sectors = Sectors(9, seed=12345)
    assert sectors.block_crcs(sectors.table(memoryview(b"123456789"))).tolist() == [0xE3069283]
