"""Runs the processor's workers as MPI ranks, and passes arrays to those on other nodes."""
