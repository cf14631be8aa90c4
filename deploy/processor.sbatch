#!/bin/bash
# The processor, on any Slurm cluster. Activate Delta's environment, and give the processor's flags:
#   sbatch processor.sbatch --config shot.json --run-id 22289    # again, to resume
#   sbatch --time=10:00:00 processor.sbatch --config day.json --watch
#SBATCH --job-name=delta
#SBATCH --output=delta-%j.log
#SBATCH --open-mode=append
#SBATCH --ntasks=17
#SBATCH --time=00:30:00
# Time to store what has arrived, and to close the run.
#SBATCH --signal=TERM@90

: "${1:?give the flags of the processor, as in: --config shot.json}"

# Without --mpi each task may be alone, and without --kill-on-bad-exit a dead worker hangs the job.
exec srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit=1 \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    python -m mpi4py.futures -m delta.processor "$@"
