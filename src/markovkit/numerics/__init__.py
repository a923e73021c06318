"""Arrays in, arrays out: compiled kernels, linear solves and workers. Knows no names."""
