"""Several senders' streams, joined into one."""
