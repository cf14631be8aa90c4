"""A stand-in for MDSplus's server `mdsip`, for the tests and for `bench`.

It speaks the real protocol on loopback, and evaluates the part of the language TDI that Delta uses.
`tdi` parses an expression, `evaluator` computes it from the `trees`, and `server` carries both.
"""
