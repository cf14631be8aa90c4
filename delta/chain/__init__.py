"""The commands that handle the whole chain on one machine: `check`, `run`, `demo`, `tune`."""
