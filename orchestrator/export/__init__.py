"""Write a job as scripts that need nothing of this project."""
