"""A learner to a file: its settings, how it chooses, and what it learns from one step."""
