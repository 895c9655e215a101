"""The program that runs a run's processes on one host, and on the head decides for all."""
