#!/bin/bash
# A worker on each node of a Slurm job. Submit it from the application's Python environment:
#
#   GEMMTUNE_SERVER=http://gemmtune.example:8000 sbatch --nodes=2 --gpus-per-node=8 docker/worker.sbatch
#
#SBATCH --job-name=gemmtune-worker
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
# A minute before the time limit, the workers hand unfinished problems back and exit.
#SBATCH --signal=TERM@60
set -euo pipefail

export GEMMTUNE_SERVER=${GEMMTUNE_SERVER:?set it to the URL of the service}
# From a file, as Slurm stores a job's script and environment.
GEMMTUNE_TOKEN=$(<"${TOKEN_FILE:-$HOME/.config/gemmtune/worker-token}")
export GEMMTUNE_TOKEN

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" gemmtune worker
