"""The role at the experiment: reads a shot and streams it."""
