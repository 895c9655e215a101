"""How results, progress and questions look in a terminal."""
