"""The generator: the role at the experiment, which reads a recorded shot and streams it."""
