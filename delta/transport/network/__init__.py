"""Hops over the network: a control connection, and parallel data streams."""
