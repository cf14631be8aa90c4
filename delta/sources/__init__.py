"""The sources of samples. Each gives a stream's header, and reads one chunk at a time."""

from delta.sources.base import Source
from delta.sources.factory import open_source

__all__ = ["Source", "open_source"]
