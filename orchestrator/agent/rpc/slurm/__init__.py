"""The functions that a desk calls on a Slurm login node, in a file for each verb."""
