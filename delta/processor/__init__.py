"""The role on the supercomputer: reader -> queue -> STFT pool -> kernel pool -> store."""
