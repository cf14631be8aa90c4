"""The processor, which analyses a stream of chunks on the supercomputer and stores the results.

A chunk passes: reader -> queue -> STFT pool -> kernel pool -> store.
"""
