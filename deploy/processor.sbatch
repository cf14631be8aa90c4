#!/bin/bash
# Runs the processor on any Slurm cluster. Activate the environment that scripts/install-site has
# made, and pass the processor's flags:
#   sbatch processor.sbatch --config shot.json --run-id 22289    # repeat this to resume
#   sbatch --time=10:00:00 processor.sbatch --config day.json --watch
#SBATCH --job-name=delta
#SBATCH --output=delta-%j.log
#SBATCH --open-mode=append
#SBATCH --ntasks=17
#SBATCH --time=00:30:00
# The early signal leaves 90 s to store the chunks that have arrived, and to close the run.
#SBATCH --signal=TERM@90

: "${1:?give the flags of the processor, as in: --config shot.json}"

# Without --mpi, the tasks may start as separate MPI jobs of one rank each.
# Without --kill-on-bad-exit, the job hangs if a worker dies.
exec srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit=1 \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    python -m mpi4py.futures -m delta.processor "$@"
