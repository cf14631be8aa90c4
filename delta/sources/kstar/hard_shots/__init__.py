"""A seeded family of simulated shots that are hard to analyse, each with its planted truth.

`truth` describes a shot, `family` draws one at random, and `plasma` computes and writes it.
"""
