"""Lossless compression of chunks."""
