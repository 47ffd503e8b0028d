"""What answers requests: a model with its runtime, behind the scheduler."""
