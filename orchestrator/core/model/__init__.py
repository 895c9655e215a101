"""The values that describe a job, its plan and its state."""
