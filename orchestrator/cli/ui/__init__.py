"""Show results, progress and questions in a terminal."""
