"""A program that prints the MPI library's name and version as JSON, for `doctor`.

With the argument `start` it also starts MPI, and adds the number of ranks and whether threads may
call MPI at once.
"""

import json
import sys

import mpi4py

if __name__ == "__main__":
    # Without a launcher, some libraries abort when they start.
    mpi4py.rc.initialize = "start" in sys.argv
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    facts: dict[str, object] = {"library": f"{vendor} {'.'.join(map(str, version))}"}
    if MPI.Is_initialized():
        facts["size"] = MPI.COMM_WORLD.allreduce(1)
        facts["has_threads"] = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    sys.stdout.write(json.dumps(facts) + "\n")
