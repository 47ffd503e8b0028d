"""Cameras: frames into a pipeline, and a verdict out for each."""
