"""Solve a POMDP: bounds on the value of a belief, and a policy that earns the worse one."""
