"""Collect the metrics of runs, and rank their trials."""
