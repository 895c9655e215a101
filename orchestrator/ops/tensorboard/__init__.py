"""Serve the curves of runs at one URL on the desk."""
