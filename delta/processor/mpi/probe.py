"""A program that prints the MPI library's name and its loaded files as JSON, for `doctor`.

With the argument `start` it also starts MPI, and adds the number of ranks and whether threads may
call MPI at once.
"""

import json
import re
import sys

import mpi4py
import psutil

LIBRARIES = re.compile(r"/lib(mpi|fabric\.|ucp\.)[^/]*$")  # libucp is UCX, the other usual fabric.

if __name__ == "__main__":
    # Without a launcher, some libraries abort when they start.
    mpi4py.rc.initialize = "start" in sys.argv
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    facts: dict[str, object] = {"library": f"{vendor} {'.'.join(map(str, version))}"}
    if MPI.Is_initialized():
        facts["size"] = MPI.COMM_WORLD.allreduce(1)
        facts["has_threads"] = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    # Some libraries load their network's only as they start. The line must stay short enough to
    # be written at once, since every rank prints one.
    mapped = (mapping.path for mapping in psutil.Process().memory_maps())
    facts["loaded"] = [path for path in mapped if LIBRARIES.search(path)]
    sys.stdout.write(json.dumps(facts) + "\n")
