"""Open pipes to programs on hosts, through Fabric, through OpenSSH or on this machine."""
