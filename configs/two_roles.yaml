# Stream from the generator directly to the processor.
# The selected pairs, band and lags keep the results of a whole shot under 1 GB.
shot: 22289
source:
  kind: kstar_ecei
  path: "ECEI.{shot:06d}.GT.h5"
analysis:
  - {kind: auto_power}
  - {kind: coherence, ref: "1204", cmp: "0101-2408", band_hz: [0, 60000]}
  - {kind: cross_phase, pairs: vertical}
  - {kind: cross_correlation, pairs: vertical, max_lag_s: 1.0e-4}
