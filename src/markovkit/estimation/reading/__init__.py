"""Each layout of log, turned into a `Log`."""
