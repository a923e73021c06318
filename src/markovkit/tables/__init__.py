"""A person's file or data frame, as clean columns that remember their line numbers."""
