"""The camera measure. `measure.py` opens with its method."""
