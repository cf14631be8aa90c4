"""Plug-ins: analyses that users write as one function, outside Delta's own code."""
