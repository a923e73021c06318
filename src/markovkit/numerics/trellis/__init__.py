"""Inference along a hidden chain: the filter, the smoother and the likeliest path."""
