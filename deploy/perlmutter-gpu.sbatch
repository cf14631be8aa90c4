#!/bin/bash
# Runs the processor on one of Perlmutter's GPU nodes: 16 ranks, of which 8 share the 4 GPUs.
# This script has been tested under a standard Slurm without GPUs, but not on Perlmutter.
# Activate the environment that scripts/install-site has made with --gpu, and then run:
#   sbatch --account=PROJECT perlmutter-gpu.sbatch --config shot.json --run-id 22289
# For a live experiment, add --qos=realtime, which NERSC grants on request.
#SBATCH --job-name=delta
#SBATCH --output=delta-%j.log
#SBATCH --open-mode=append
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=16
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00
#SBATCH --signal=TERM@90

: "${1:?give the flags of the processor, as in: --config shot.json}"

export MPICH_GPU_SUPPORT_ENABLED=0 # no MPI message refers to GPU memory
export CXI_FORK_SAFE=1 CXI_FORK_SAFE_HP=1 # rank 0 starts ADIOS2 in a child process

# Without -m mpi4py.futures the pools are separate, and only the kernel pool uses the GPUs.
# Every rank sees all GPUs, and chooses one by its rank number.
exec srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores \
    --gpu-bind=none python -m delta.processor \
    --set device=gpu --set processor.kernel_workers=$((SLURM_NTASKS / 2)) \
    --set processor.threads=$(((SLURM_CPUS_PER_TASK + 1) / 2)) "$@"
