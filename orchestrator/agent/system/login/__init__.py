"""Run the user's own shell as a login would, and learn what it sets up."""
