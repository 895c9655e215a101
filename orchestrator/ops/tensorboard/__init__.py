"""Serve TensorBoard for runs at one URL on the desk."""
