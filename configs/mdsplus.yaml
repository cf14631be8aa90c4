# KSTAR's ECEI from its MDSplus server, while the shot is being written.
# Check the connection with `doctor --config`, and take every new shot with `run --config --watch`.
shot: 35123
source:
  kind: mdsplus
  server: "127.0.0.1:8000" # or ssh://user@host
  diagnostic: kstar_ecei
  device: GT
  follow: true
analysis:
  - {kind: coherence, pairs: vertical}
storage:
  backend: local
  path: runs
