"""One running server: its routes, its start and its stop."""
