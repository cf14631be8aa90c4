#!/bin/bash
# Runs a receiver on each node, and all of them make one run. Activate the environment that
# scripts/install-site has made, and pass the processor's flags:
#   sbatch --nodes=4 receivers.sbatch --config shot.json --run-id 22289    # repeat this to resume
#SBATCH --job-name=delta
#SBATCH --output=delta-%j.log
#SBATCH --open-mode=append
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=17
#SBATCH --time=00:30:00
#SBATCH --signal=TERM@90

: "${1:?give the flags of the processor, as in: --config shot.json}"

# -m mpi4py.futures must be left out, since it would make every rank a worker of rank 0.
exec srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit=1 \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    python -m delta.processor --set receivers="$SLURM_JOB_NUM_NODES" "$@"
