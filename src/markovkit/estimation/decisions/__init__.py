"""What a log of decisions says about other policies, and how sure that is."""
