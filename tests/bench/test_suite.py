"""How the parts of `bench` are dispatched. No benchmark runs here."""

from delta.bench import suite
from delta.bench.chain import ChainBench
from delta.bench.link import LinkBench
from delta.bench.table import Table
from delta.cli.bench import PARTS


def test_every_part_on_the_command_line_has_one_benchmark():
    chain_parts = [name for name in vars(ChainBench) if not name.startswith("_")]
    parts = [*suite.CHUNK_PARTS, *suite.LINK_PARTS, *suite.SHOT_PARTS, *chain_parts]
    assert sorted([*parts, *suite.FAMILY_PARTS, "live", "samples"]) == sorted(PARTS)
    assert set(suite.LINK_PARTS) <= set(vars(LinkBench))


def test_parts_run_in_order_and_leave_no_files(monkeypatch, tmp_path):
    def of_a_chunk(repeats):
        yield Table("chunk", "", [{"repeats": repeats}])

    def of_a_shot(folder, n_chunks, _stop):
        (folder / "shot.h5").touch()
        yield Table("shot", "", [{"chunks": n_chunks, "parent": folder.parent}])

    monkeypatch.setitem(suite.CHUNK_PARTS, "kernels", of_a_chunk)
    monkeypatch.setitem(suite.SHOT_PARTS, "day", of_a_shot)
    tables = suite.run_parts(["day", "kernels"], tmp_path, 20, 3, 150.0, None, range(2))
    assert [table.rows for table in tables] == [
        [{"chunks": 20, "parent": tmp_path}],
        [{"repeats": 3}],
    ]
    assert not list(tmp_path.iterdir())
