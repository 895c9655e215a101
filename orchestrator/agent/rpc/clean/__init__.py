"""What `clean` does on a host."""
