"""Pipes to programs on hosts, by Fabric, by OpenSSH or on this machine."""
