import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.analysis.shot_plan import plan_shot
from delta.errors import InputError
from delta.model.output import _run_length_decode, run_length_encode
from delta.sources import open_source
from tests.support.records import load


def planned(folder, shot_file, source=None, **settings):
    source = {"kind": "kstar_ecei", "path": shot_file} | (source or {})
    config = load(folder, source=source, **settings)
    with open_source(config) as opened:
        return plan_shot(config, opened.header)


def test_the_papers_four_take_one_pass_and_95_mb_a_chunk(tmp_path, shot_file):
    shot = planned(tmp_path, shot_file)
    assert len(shot.plan.batches) == 1
    assert sum(output.nbytes for output in shot.plan.outputs) == 18_528 * (3 * 257 + 512) * 4


@pytest.mark.parametrize("batch_mb", [0.001, 1, 7.3, 30, 95])
def test_a_batchs_results_stay_within_the_limit(tmp_path, shot_file, batch_mb):
    source = {"channels": "0101-0208"} if batch_mb < 1 else {}
    plan = planned(tmp_path, shot_file, source, processor={"batch_mb": batch_mb}).plan
    rows = [len(batch.ref) for batch in plan.batches]
    assert sum(rows) == plan.outputs[0].shape[0]
    assert max(rows) == 1 or batch_mb / 2 < max(rows) * (3 * 257 + 512) * 4 / 1e6 <= batch_mb


def test_a_selection_saves_work(tmp_path, shot_file):
    analysis = [{"kind": "coherence", "ref": "1204", "cmp": "1304-1404", "band_hz": [5e3, 2e4]}]
    shot = planned(tmp_path, shot_file, analysis=analysis, stft={"nfft": 1024})  # not the summary's
    stft = shot.plan.stft
    assert [shot.header.channels.names[row] for row in stft.channels] == ["1204", "1304", "1404"]
    assert stft.bins == range(11, 41)


@pytest.mark.parametrize(
    ("source", "analysis", "message"),
    [
        ({}, {"ref": "2501"}, r"analysis\[0\].ref: '2501' is neither"),
        ({"channels": "0101-0208"}, {"cmp": "1204"}, "not among the streamed.*source.channels"),
        ({"channels": "0101-0108"}, {"pairs": "vertical"}, "no streamed channels are vertical"),
        ({}, {"band_hz": [3e5, 4e5]}, r"analysis\[0\].band_hz .* holds no frequency"),
        ({"time_s": [0, 0.001]}, {}, "nfft 512 exceeds the 500 samples"),
        ({"bad_channels": ["9999"]}, {}, "source.bad_channels: '9999'"),
    ],
)
def test_settings_that_do_not_fit_the_shot(tmp_path, shot_file, source, analysis, message):
    with pytest.raises(InputError, match=message):
        planned(tmp_path, shot_file, source, analysis=[{"kind": "coherence"} | analysis])


@given(st.lists(st.integers(0, 5), min_size=1), st.booleans())
def test_channel_numbers_survive_packing(channels, rising):
    assert (
        _run_length_decode(run_length_encode(np.array(channels, np.int32), rising), rising).tolist()
        == channels
    )
