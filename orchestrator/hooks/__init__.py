"""Code that is sent with a run and executes inside the user's own Python."""
