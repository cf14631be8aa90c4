# ECEI, Mirnov coils and D-alpha of one shot, as three runs, with the equilibrium attached to ECEI's.
# `python -m delta simulate ECEI.022290.GT.h5 --island 2/1` writes all these files.
shot: 22290
source:
  kind: kstar_ecei
  path: "ECEI.{shot:06d}.GT.h5"
analysis:
  - {kind: coherence, pairs: vertical}
equilibrium: "g{shot:06d}.*"
diagnostics:
  mirnov:
    source:
      kind: array
      path: "mirnov.{shot:06d}.npz"
      phi: {MC01: 0, MC02: 20, MC03: 67, MC04: 97, MC05: 157, MC06: 200, MC07: 277, MC08: 307}
    analysis: [coherence]
  dalpha:
    source: {kind: array, path: "dalpha.{shot:06d}.npz"}
    analysis: [auto_power]
storage:
  backend: local
  path: runs
