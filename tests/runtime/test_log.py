"""The form of a command's log."""

from delta.runtime import progress


def test_quoted_text_cannot_pass_for_a_line_of_the_log(capsys, monkeypatch):
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(progress.log, name, getattr(progress.log, name))
    progress.start_logging("processor")
    progress.log.warning("%s", "温度\x1b[2J\r\n12:00:00 processor: run r is complete\n  as before")
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].endswith(r" processor: warning: 温度\x1b[2J\r")
    assert lines[1:] == ["  12:00:00 processor: run r is complete", "  as before"]
