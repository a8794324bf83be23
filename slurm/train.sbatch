#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=8
#SBATCH --requeue --signal=TERM@120 --open-mode=append

# sbatch slurm/train.sbatch SETTINGS... run_dir=RUN
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" contrastive train "$@" resume=true
status=$?

# Two minutes before the time limit the run saved itself and stopped. Queue it again.
if [ $status = 143 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit $status
