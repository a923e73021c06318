"""Find the weights at which as much flows into each state of a chain as out of it."""
