#!/usr/bin/env bash
# GRPO on two machines of eight GPUs. Submit it from the checkout, with the environment active:
#   sbatch configs/accelerate/slurm.sbatch --config configs/grpo/RECIPE.yaml --data FILE --output_dir DIR
# The checkout, the videos and DIR must be on storage that all machines share.
#SBATCH --job-name=foveate
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@600
set -euo pipefail

# SIGTERM comes ten minutes before the time limit. By default the launcher would kill the ranks 30 s after it.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=540
export MAIN_HOST=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export RANKS=$((SLURM_NNODES * SLURM_GPUS_ON_NODE))

srun --kill-on-bad-exit=1 bash -c 'exec accelerate launch --config_file configs/accelerate/zero2.yaml \
    --num_machines "$SLURM_NNODES" --num_processes "$RANKS" --machine_rank "$SLURM_NODEID" \
    --main_process_ip "$MAIN_HOST" --main_process_port 29500 train_grpo.py "$@"' launch "$@"
