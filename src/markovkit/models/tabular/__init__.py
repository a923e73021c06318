"""Models and policies from tables: what the columns mean, and the rules for typed numbers."""
