"""A LightGBM model, served from its own file."""
