"""Objectives without a discount. The graph settles what it can, and a stopping problem is left."""
