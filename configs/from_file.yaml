# The generator writes a BP file into streams/. The processor can read it at once, or later.
shot: 22289
source:
  kind: kstar_ecei
  path: "ECEI.{shot:06d}.GT.h5"
transport:
  engine: BP5
  path: streams
analysis:
  - {kind: cross_spectrum, band_hz: [0, 60000]}
