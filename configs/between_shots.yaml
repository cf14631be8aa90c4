# Keep the shot, and ask the questions afterwards. The generator streams directly to the processor.
# Every run stores its samples and a summary. With the neighbours' coherence that is 5 MB a chunk,
# and any other window, pair, nfft or filter is computed from the samples when it is asked for.
shot: 22289
source:
  kind: kstar_ecei
  path: "ECEI.{shot:06d}.GT.h5"
analysis:
  - {kind: coherence, pairs: vertical}
storage:
  backend: local
  path: runs
  samples: true
