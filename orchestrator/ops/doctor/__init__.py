"""Check all that a deploy needs."""
