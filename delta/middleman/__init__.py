"""The middleman: the role on a data transfer node, which stores a stream and forwards it."""
