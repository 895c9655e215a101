"""The program that runs inside each Slurm job, and the files that the jobs share."""
