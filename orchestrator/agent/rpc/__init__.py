"""The functions that a desk may call on a host, in a file or folder for each verb."""
