"""What `pull` does on a host."""
