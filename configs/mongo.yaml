# Three roles into MongoDB. The URI comes from DELTA_MONGO_URI, to keep passwords out of this file.
shot: 22289
source:
  kind: kstar_ecei
  path: "ECEI.{shot:06d}.GT.h5"
relay: {}
analysis:
  - {kind: coherence, pairs: vertical}
  - {kind: cross_phase, pairs: vertical}
storage:
  backend: mongo
  datastore: gridfs
