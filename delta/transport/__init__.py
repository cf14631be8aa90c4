"""The two ends of a hop, which carries chunks one way and acknowledgements the other way.

docs/stream.md describes the protocol. Nothing is imported here, because every ADIOS2 helper process
would have to load it as it starts.
"""
