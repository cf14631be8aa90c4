"""What the BP engines have beyond the others."""

import adios2
import numpy as np
import pytest
from msgspec.structs import replace

from delta.errors import InputError
from delta.model import messages
from delta.model.chunkset import ChunkSet
from tests.support.hops import ALL, HEADER, SAMPLES, Consumer, Samples, chunk_data

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("engine", ["BP5", "BP4"])]


def test_a_stream_file_is_plain_adios2_and_is_not_overwritten(hop, producer, stop):
    producer.start(hop).result()
    assert producer.start(hop).result().n_sent == 0
    with pytest.raises(InputError, match="holds another stream"):
        producer.start(hop, Samples(replace(HEADER, identity="eight"))).result()
    with adios2.FileReader(str(hop.folder)) as file:
        message = file.read("message", start=[0], count=[16], step_selection=[1, 1])
        payload = file.read("payload", start=[0], count=[6000], step_selection=[0, 1])
    assert messages.encode(chunk_data(0).chunk).startswith(message.tobytes())
    np.testing.assert_array_equal(payload.view("<i2").reshape(3, 1000), SAMPLES[:, :1000])
    with pytest.raises(InputError, match="shot 8 was asked for"):
        Consumer().receive(hop, stop, shot=8)


def test_a_chunk_that_rots_in_a_file_is_named_and_written_again(hop, producer, stop):
    producer.start(hop).result()
    data, sound = hop.folder / "data.0", chunk_data(9).samples.tobytes()
    data.write_bytes(data.read_bytes().replace(sound, sound[::-1]))
    consumer = Consumer().receive(hop, stop)
    (gap,) = consumer.end.gaps
    assert (consumer.have, gap.chunks) == (ALL - ChunkSet.of(9), [(9, 9)])
    assert "corrupt" in gap.reason

    assert producer.start(hop).result().n_sent == 1
    consumer.receive(hop, stop).has_it_all()
