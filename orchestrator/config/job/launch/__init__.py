"""Read the line of torchrun, accelerate or deepspeed as a role whose processes are its ranks."""
