"""A file or folder for each verb. They return values, and never print."""
