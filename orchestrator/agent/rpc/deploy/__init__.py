"""What `deploy` does on a host: probe, prepare, copy, install and launch."""
