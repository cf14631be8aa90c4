"""Filters and spectral estimators, which take arrays and return or fill arrays.

Throughout, X and Y are the segment spectra of a pair's `ref` channel x and `cmp` channel y, and S
is their cross-spectrum: the mean of X conj(Y) over segments, as a one-sided density in unit²/Hz.
"Unit" is the unit of the samples. Bin k is the frequency k * fs / nfft. docs/maths.md fixes every
sign and scale. The inner loops are compiled from kernels/.
"""
