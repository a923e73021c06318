"""Several rewards at once: their totals, limits on them, and the frontier between two."""
