"""Build a large model from NumPy functions, a block of states at a time."""
