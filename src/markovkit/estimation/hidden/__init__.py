"""Hidden chains and POMDPs, fitted to logs."""
