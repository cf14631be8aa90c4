"""The `--watch` mode, in which a role keeps running and serves one shot after another."""
