"""What runs a model, and where models come from."""
