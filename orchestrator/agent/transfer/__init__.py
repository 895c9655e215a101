"""Move files between machines, and bring a tree of them up to date from another host's."""
