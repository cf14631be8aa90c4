# Filter every chunk, but compute the bicoherence only for chunks that contain the simulated burst.
shot: 22289
source:
  kind: kstar_ecei
  path: "ECEI.{shot:06d}.GT.h5"
preprocess:
  - {kind: highpass, cutoff_hz: 2000}
analysis:
  - {kind: cross_spectrum, ref: "1204", cmp: "0101-2408", band_hz: [0, 100000]}
  - {kind: signal, channels: "1801-1808", decimate: 10}
  - kind: bicoherence
    ref: "1801-1808"
    pairs: self
    when: {power_above: 1.0e-5, band_hz: [135000, 145000]}
