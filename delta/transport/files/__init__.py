"""Hops through a shared file system."""
