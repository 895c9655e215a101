"""Turn a plan into sbatch submissions, and interpret what Slurm reports."""
