"""A node of several workers: the supervisor's side, and the workers'."""
