"""The whole chain on one machine: `check`, `run` and `demo`."""
