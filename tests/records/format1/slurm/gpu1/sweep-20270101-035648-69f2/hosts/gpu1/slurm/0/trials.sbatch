#!/bin/bash
#SBATCH --job-name=trials:sweep-20270101-035648-69f2:0
#SBATCH --chdir=/
#SBATCH --output=/home/dev/.orchestrator/runs/sweep-20270101-035648-69f2/hosts/gpu1/slurm/0/trials.%a.out
#SBATCH --open-mode=truncate
#SBATCH --export=ALL
#SBATCH --array=0-3%1
#SBATCH --ntasks=1
#SBATCH --nodes=1
trap : TERM USR1 USR2  # the last line runs however the job ends
srun --ntasks=1 --export=ALL --kill-on-bad-exit=1 --wait=0 python3 -IS /home/dev/.orchestrator/runs/sweep-20270101-035648-69f2/hosts/gpu1/slurm/0/agent.zip keep trials
exec python3 -IS /home/dev/.orchestrator/runs/sweep-20270101-035648-69f2/hosts/gpu1/slurm/0/agent.zip finish trials
