"""Solve the linear system of one policy."""
