"""Streaming from a running program, the producer, which takes the place of the generator.

`Stream.write` copies samples into a ring buffer in shared memory. A sender process takes complete
chunks from the ring and sends them over the first hop. It moves them to the spool, a folder on
disk, when the link is down or too slow. The command `flush` sends what is left there at the end.
"""
