"""ADIOS2, run in helper processes."""
