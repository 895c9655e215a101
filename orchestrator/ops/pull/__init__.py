"""Bring a run's logs and outputs to the desk."""
