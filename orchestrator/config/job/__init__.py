"""Build a checked job from a file, flags or the API's arguments."""
