"""The processor's use of MPI."""
