"""Search over beliefs, between a lower and an upper bound on their value."""
