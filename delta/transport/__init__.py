"""A hop: steps one way, acks the other. docs/stream.md describes the protocol.

Nothing is imported here, since every ADIOS2 helper would load it as it starts.
"""
