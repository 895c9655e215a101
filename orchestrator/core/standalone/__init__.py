"""Generate the scripts that start and end a job without orchestrator."""
