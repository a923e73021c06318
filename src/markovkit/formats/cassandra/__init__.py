"""Cassandra's .pomdp and .mdp files, which pomdp-solve, SARSOP and most other solvers read."""

from markovkit.formats.cassandra.reading import read
from markovkit.formats.cassandra.writing import write

__all__ = ["read", "write"]
