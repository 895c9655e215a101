"""The desk's side: its connections to agents, its index of runs and the project's files."""
