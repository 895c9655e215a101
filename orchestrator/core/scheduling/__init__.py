"""Decide where processes run, and when they start, stop and start again."""
