"""Pictures of models and results, and the report."""
