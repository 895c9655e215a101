"""The environment that `packages` gives a job: what it is made from, and how uv builds it."""
