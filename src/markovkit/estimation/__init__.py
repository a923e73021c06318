"""Models from logs: a log is read, its steps are counted, and the counts give a model."""
