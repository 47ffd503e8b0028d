"""Users' Python, as checks and as stages, in processes of its own."""
