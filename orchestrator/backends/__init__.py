"""Where a run executes: on SSH hosts or under Slurm, behind one interface."""
