"""Read the metrics of one process from its log and its event files."""
