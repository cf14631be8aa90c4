"""The role on a data transfer node: passes steps on, and acks back."""
