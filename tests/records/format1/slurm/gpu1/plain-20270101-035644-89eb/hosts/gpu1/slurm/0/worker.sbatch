#!/bin/bash
#SBATCH --job-name=worker:plain-20270101-035644-89eb:0
#SBATCH --chdir=/
#SBATCH --output=/home/dev/.orchestrator/runs/plain-20270101-035644-89eb/hosts/gpu1/slurm/0/worker.%a.out
#SBATCH --open-mode=truncate
#SBATCH --export=ALL
#SBATCH --array=0-1
#SBATCH --ntasks=1
#SBATCH --nodes=1
trap : TERM USR1 USR2  # the last line runs however the job ends
srun --ntasks=1 --export=ALL --kill-on-bad-exit=1 --wait=0 python3 -IS /home/dev/.orchestrator/runs/plain-20270101-035644-89eb/hosts/gpu1/slurm/0/agent.zip keep worker
exec python3 -IS /home/dev/.orchestrator/runs/plain-20270101-035644-89eb/hosts/gpu1/slurm/0/agent.zip finish worker
