"""What a run must do on every backend. Each test here runs on SSH hosts and under Slurm."""
