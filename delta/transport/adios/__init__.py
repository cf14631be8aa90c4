"""Runs ADIOS2, the I/O library behind most engines, in helper processes."""
