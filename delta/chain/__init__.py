"""The commands that handle all three roles on one machine: `check`, `run`, `demo` and `tune`."""
