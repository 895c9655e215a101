"""Find the run, and the processes, that a command means."""
