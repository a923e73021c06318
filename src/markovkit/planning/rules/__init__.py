"""A policy as a short list of rules."""
