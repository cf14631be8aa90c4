"""How snapshots of the processes become CPU time per chunk and peak memory."""

from delta.bench import measurement
from delta.bench.measurement import Usage, UsageSampler


def test_cpu_time_is_summed_over_the_middle_of_a_run_and_memory_is_one_peak(monkeypatch, tmp_path):
    def usage():
        # The first worker spends 10 ms on a chunk and the second 20 ms, after 5 s to start.
        yield ("workers", 1), Usage(5 + 0.01 * done, 1_000_000 * done)
        yield ("workers", 2), Usage(5 + 0.02 * done, 50_000_000)
        if done < 60:
            yield ("generator", 3), Usage(1.0, 7_000_000)

    monkeypatch.setattr(measurement, "_children_usage", usage)
    sampler = UsageSampler(tmp_path)
    for done in range(101):
        (tmp_path / "stream").write_bytes(bytes(min(done, 100 - done)))
        sampler(done, 100)

    assert [done for done, _ in sampler.snapshots] == [10, 50, 80, 96]
    cpu_ms, peak_mb = sampler.by_kind()
    assert {kind: round(ms, 6) for kind, ms in cpu_ms.items()} == {"workers": 30}
    assert peak_mb == {"workers": 96, "generator": 7}
    assert sampler.stream_bytes == 50
