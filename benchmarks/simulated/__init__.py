"""Fleets that are too large to start, in simulated time. The router and the scheduler are the real ones."""
