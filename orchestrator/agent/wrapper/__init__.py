"""The program that owns one attempt of one process, with its terminal and its log."""
