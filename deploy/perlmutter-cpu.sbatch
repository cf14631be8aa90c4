#!/bin/bash
# Runs the processor on one of Perlmutter's CPU nodes: 32 ranks with 4 cores each.
# This script has been tested under a standard Slurm, but not on Perlmutter.
# Activate the environment that scripts/install-site has made, and then run:
#   sbatch --account=PROJECT perlmutter-cpu.sbatch --config shot.json --run-id 22289
# For a live experiment, add --qos=realtime, which NERSC grants on request.
#SBATCH --job-name=delta
#SBATCH --output=delta-%j.log
#SBATCH --open-mode=append
#SBATCH --constraint=cpu
#SBATCH --qos=regular
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=32
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00
#SBATCH --signal=TERM@90

: "${1:?give the flags of the processor, as in: --config shot.json}"

export MPICH_GPU_SUPPORT_ENABLED=0 # otherwise Cray's MPI requires its GPU library to be linked
export CXI_FORK_SAFE=1 CXI_FORK_SAFE_HP=1 # rank 0 starts ADIOS2 in a child process

# Slurm counts two CPUs per core. Cray's MPI needs no --mpi flag.
exec srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores \
    python -m mpi4py.futures -m delta.processor \
    --set processor.threads=$(((SLURM_CPUS_PER_TASK + 1) / 2)) "$@"
