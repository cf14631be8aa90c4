"""A clock that only the test moves, so that no test has to sleep."""


class FakeClock:
    """Replaces the `time` module inside the given modules, until the test ends."""

    def __init__(self, monkeypatch, *modules):
        self.now = 1000.0
        for module in modules:
            monkeypatch.setattr(module, "time", self)

    def monotonic(self):
        return self.now
