# Stream through all three roles, and store the results in MongoDB.
# The URI comes from the variable DELTA_MONGO_URI, so that this file contains no password.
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
