"""Declare the keys of hosts.yaml, and the values that each may have."""
