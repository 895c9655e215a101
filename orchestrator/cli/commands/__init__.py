"""Each verb has a module here, whose `run` prints the result and returns the exit code."""
