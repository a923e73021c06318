"""Solving with chances that are not sure, with logit choice, and with aversion to risk."""
