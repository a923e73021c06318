"""From an objective to a solution with bounds."""
